"""The table of destinations. The merge, the allow-lists, sizing, the sidecar and status all read it.

A new destination needs its fields in the API and in the settings, and one row here.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runtelemetry.api.resource import Telemetry
from runtelemetry.contract.settings import Settings


class Address(NamedTuple):
    """A value in a spec that says where data goes."""

    allow_list: str  # The list below a policy's `allow` that must admit it.
    field: str
    value: str


class Credentials(NamedTuple):
    """The variables by which one cloud's SDK finds its credentials."""

    secret_keys: tuple[str, ...]  # Under an allow-list, a Secret may supply only these.
    # Identity webhooks and users give these to the trainer. The agent needs them to be the same principal.
    borrowed_values: tuple[str, ...] = ()
    borrowed_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Destination:
    name: str  # Its section of a spec, as users write it.
    attribute: str  # The same section in `Telemetry` and in `Settings`.
    sinks: tuple[str, ...]  # The sinks of a delivery record that write to it.
    required_field: str  # Without this field it has nowhere to send to.
    addresses: Callable[[Telemetry], Iterator[Address]]  # Called only if the spec has this destination.
    memory_mib: Callable[[Any], int]  # What it adds to the agent's peak, given its section of the settings.
    credentials: tuple[Credentials, ...]
    rights_remedy: str  # What to do when it refuses the pod's credentials.
    defaults: Mapping[str, object] = field(default_factory=dict)
    secret: Callable[[Any], str | None] = lambda _: None  # The Secret that its section of the spec names.
    # Its server's URL, given its section of the settings. A public cloud is just HTTPS.
    server: Callable[[Any], str] = lambda _: "https://"

    def section(self, whole: Telemetry | Settings) -> Any:
        return getattr(whole, self.attribute)


_AWS_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
AWS = Credentials(
    secret_keys=("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", *_AWS_REGION),
    borrowed_values=(
        "AWS_ROLE_ARN",
        "AWS_STS_REGIONAL_ENDPOINTS",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        *_AWS_REGION,
    ),
    borrowed_files=("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
GOOGLE = Credentials(
    secret_keys=("GOOGLE_APPLICATION_CREDENTIALS",), borrowed_files=("GOOGLE_APPLICATION_CREDENTIALS",)
)


MLFLOW = Credentials(
    secret_keys=("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
)


def _storage_addresses(spec: Telemetry) -> Iterator[Address]:
    assert spec.storage
    if spec.storage.url:
        url = spec.storage.url.rstrip("/")
        yield Address("storage_urls", "storage.url with storage.path", f"{url}/{spec.storage.path}")
        for index, rule in enumerate(spec.artifacts or ()):
            name = f"storage.url with artifacts[{index}].remoteName"
            yield Address("storage_urls", name, f"{url}/{rule.remote_name}")
    if spec.storage.endpoint:
        yield Address("storage_endpoints", "storage.endpoint", spec.storage.endpoint)


def _vertex_addresses(spec: Telemetry) -> Iterator[Address]:
    vertex = spec.vertex
    assert vertex
    if vertex.source:
        yield Address("storage_urls", "vertex.source", vertex.source)
    if vertex.project:
        yield Address("google_projects", "vertex.project", vertex.project)
    if vertex.region:
        yield Address("vertex_regions", "vertex.region", vertex.region)
    if vertex.tensorboard:
        name = f"projects/{vertex.project}/locations/{vertex.region}/tensorboards/{vertex.tensorboard}"
        yield Address("vertex_instances", "vertex.tensorboard", name)


def _logging_addresses(spec: Telemetry) -> Iterator[Address]:
    assert spec.cloud_logging
    if spec.cloud_logging.project:
        yield Address("google_projects", "cloudLogging.project", spec.cloud_logging.project)


def _mlflow_addresses(spec: Telemetry) -> Iterator[Address]:
    assert spec.mlflow
    if spec.mlflow.tracking_uri:
        yield Address("mlflow_servers", "mlflow.trackingUri", spec.mlflow.tracking_uri)


# The amounts of memory are measured peaks at the limits (100,000 files, 8 MiB images), with room to spare.
DESTINATIONS = (
    Destination(
        name="storage",
        attribute="storage",
        sinks=("events", "artifacts", "console"),
        required_field="url",
        defaults={"path": "{namespace}/{run_name}/{run_id}/rank-{rank}"},
        addresses=_storage_addresses,
        memory_mib=lambda storage: 32 if storage.url.startswith("gs://") else 0,
        credentials=(AWS, GOOGLE),
        secret=lambda storage: storage.credentials_secret,
        server=lambda storage: "" if storage.url.startswith("file://") else storage.endpoint or "https://",
        rights_remedy="check that storage.credentialsSecret, or else the pod's identity, may write there",
    ),
    Destination(
        name="vertex",
        attribute="vertex",
        sinks=("vertex",),
        required_field="project",
        defaults={"region": "us-central1", "experiment": "{run_name}", "deletionPolicy": "Retain"},
        addresses=_vertex_addresses,
        memory_mib=lambda _: 128,
        credentials=(AWS, GOOGLE),  # vertex.source may be on S3.
        rights_remedy="check the pod's Google credentials and its Vertex AI role",
    ),
    Destination(
        name="cloudLogging",
        attribute="cloud_logging",
        sinks=("cloudLogging",),
        required_field="project",
        addresses=_logging_addresses,
        memory_mib=lambda _: 32,
        credentials=(GOOGLE,),
        rights_remedy="check the pod's Google credentials and its Logs Writer role",
    ),
    Destination(
        name="mlflow",
        attribute="mlflow",
        sinks=("mlflow",),
        required_field="trackingUri",
        defaults={"experiment": "{namespace}"},
        addresses=_mlflow_addresses,
        memory_mib=lambda _: 32,
        credentials=(MLFLOW,),
        secret=lambda mlflow: mlflow.credentials_secret,
        server=lambda mlflow: mlflow.tracking_uri,
        rights_remedy="check mlflow.credentialsSecret, and that the server allows trackingUri's host",
    ),
)


def in_use(whole: Telemetry | Settings) -> list[Destination]:
    return [each for each in DESTINATIONS if each.section(whole)]


def of_sink(name: str) -> Destination | None:
    """None for a sink that only another release knows."""
    return next((each for each in DESTINATIONS if name in each.sinks), None)
