"""Allow-lists. Places are parsed and compared part by part, so s3://team never admits s3://team-b."""

from collections.abc import Iterator
from typing import NamedTuple

from runtelemetry import templates
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import Telemetry
from runtelemetry.contract.admission import Notice

_UNKNOWN = "\0"  # stands for whatever a pod or a file's name may put there, and equals nothing


class _Place(NamedTuple):
    field: str
    value: str


def violations(spec: Telemetry, policy: ClusterTelemetryPolicy, namespace: str) -> list[Notice]:
    """Each place in an effective spec that the policy does not allow."""
    allow = policy.spec.allow
    found: list[tuple[_Place, list[str]]] = []
    if allow.storage_urls is not None:
        folders = [templates.render(url, {"namespace": namespace}) for url in allow.storage_urls]
        found += [
            (place, folders) for place in _folders(spec) if not _is_below(place.value, folders, namespace)
        ]
    for places, allowed in (
        (_endpoints(spec), _allowed_endpoints(policy)),
        (_projects(spec), allow.google_projects),
        (_regions(spec), allow.vertex_regions),
        (_instances(spec), allow.vertex_instances),
    ):
        if allowed is not None:
            found += [(place, allowed) for place in places if place.value not in allowed]
    return [
        Notice(
            "NotAllowed",
            f"{place.field} is {place.value}, which policy {policy.name} does not allow; "
            + (f"use {' or '.join(allowed)}" if allowed else "remove it"),
            policy.name,
        )
        for place, allowed in found
    ]


def restricts_places(policy: ClusterTelemetryPolicy) -> bool:
    return bool(policy.spec.allow.as_json())


def _folders(spec: Telemetry) -> Iterator[_Place]:
    if spec.storage and spec.storage.url:
        url = spec.storage.url.rstrip("/")
        yield _Place("storage.url with storage.path", f"{url}/{spec.storage.path}")
        for index, rule in enumerate(spec.artifacts or ()):
            yield _Place(f"storage.url with artifacts[{index}].remoteName", f"{url}/{rule.remote_name}")
    if spec.vertex and spec.vertex.source:
        yield _Place("vertex.source", spec.vertex.source)


def _is_below(template: str, folders: list[str], namespace: str) -> bool:
    fields = dict.fromkeys(templates.placeholders(template), _UNKNOWN) | {"namespace": namespace}
    parts = templates.render_path(template, fields).split("/")
    prefixes = (templates.render_path(folder, {}).split("/") for folder in folders)
    return any(parts[: len(prefix)] == prefix for prefix in prefixes)


def _origin(endpoint: str) -> str:
    default_port = ":443" if endpoint.startswith("https:") else ":80"
    return endpoint.lower().rstrip("/").removesuffix(default_port)


def _allowed_endpoints(policy: ClusterTelemetryPolicy) -> list[str] | None:
    allow = policy.spec.allow
    if allow.storage_endpoints is not None:
        return [_origin(endpoint) for endpoint in allow.storage_endpoints]
    # A bucket's name means nothing if a tenant can choose the server that has it.
    return None if allow.storage_urls is None else [place.value for place in _endpoints(policy.spec.defaults)]


def _endpoints(spec: Telemetry) -> Iterator[_Place]:
    if spec.storage and spec.storage.endpoint:
        yield _Place("storage.endpoint", _origin(spec.storage.endpoint))


def _projects(spec: Telemetry) -> Iterator[_Place]:
    for name, destination in (("vertex", spec.vertex), ("cloudLogging", spec.cloud_logging)):
        if destination and destination.project:
            yield _Place(f"{name}.project", destination.project)


def _regions(spec: Telemetry) -> Iterator[_Place]:
    if spec.vertex and spec.vertex.region:
        yield _Place("vertex.region", spec.vertex.region)


def _instances(spec: Telemetry) -> Iterator[_Place]:
    if (vertex := spec.vertex) and vertex.tensorboard:
        name = f"projects/{vertex.project}/locations/{vertex.region}/tensorboards/{vertex.tensorboard}"
        yield _Place("vertex.tensorboard", name)
