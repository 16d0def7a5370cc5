"""RunTelemetry. No field has a default here: an unset field is one that a policy may fill."""

import re
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from runtelemetry import templates
from runtelemetry.api import values
from runtelemetry.api.base import Metadata, Resource, Typed
from runtelemetry.api.selector import Selector

_LONGEST_LABEL_VALUE = 63


@lru_cache(maxsize=1024)  # The default globs are checked again for each pod.
def _valid_exclusion(glob: str) -> str:
    templates.any_of([glob])
    return glob


class ArtifactRule(Typed):
    include: values.Name
    """A glob below a watched path. {field} matches like * and captures a placeholder for remoteName."""
    remote_name: values.Name
    """Where matching files go, below storage.url. It is a folder unless it has {file_name} or {path}, or ends
    in the file's own extension."""

    @model_validator(mode="after")
    def _renders(self) -> Self:
        captured = templates.FilePattern(self.include).fields
        templates.check(self.remote_name, {*templates.IDENTITY_FIELDS, *templates.FILE_FIELDS, *captured})
        return self


class Destination(Typed):
    enabled: bool | None = None
    """false turns this destination off, also where a policy's defaults supply it."""
    log_interval: values.LogInterval | None = None
    """Overrides spec.logInterval for this destination."""


class Encryption(Typed):
    type: Literal["AES256", "aws:kms", "aws:kms:dsse"]
    """The value of the x-amz-server-side-encryption header."""
    key_id: Annotated[str, Field(pattern=r"^[!-~]+$", max_length=2048)] | None = None
    """The KMS key's ARN, id or alias. Without it the store uses its default key."""


class Storage(Destination):
    url: values.StorageUrl | None = None
    """s3://bucket/prefix, gs://bucket/prefix or file:///folder. May hold {namespace}."""
    endpoint: values.Endpoint | None = None
    """The address of an S3-compatible store such as MinIO."""
    credentials_secret: values.ObjectName | None = None
    """A Secret in the pod's namespace whose keys become the agent's environment, such as AWS_ACCESS_KEY_ID.
    Without it the agent uses the pod's workload identity."""
    path: values.NameTemplate | None = None
    """Each pod's folder below the url."""
    addressing: Literal["Path", "Virtual"] | None = None
    """Whether an S3 bucket's name goes in the path or in the host name. By default, whichever is accepted."""
    encryption: Encryption | None = None
    """Server-side encryption to ask for in each write, for an S3 bucket whose policy demands that."""


class VertexRateLimit(Typed):
    requests_per_minute: values.Rate | None = None
    """The most requests that one pod makes. Points wait; none is dropped."""


class Vertex(Destination):
    project: values.Project | None = None
    """The Google Cloud project."""
    region: values.Region | None = None
    """The instance's region."""
    tensorboard: values.InstanceNumber | None = None
    """The number of an existing instance, which is never deleted. Leave it out to have one provisioned."""
    experiment: values.NameTemplate | None = None
    """The experiment's name."""
    source: values.SourceUrl | None = None
    """A bucket folder to read event files from, for trainers that write straight to one."""
    deletion_policy: Literal["Retain", "Delete"] | None = None
    """What happens to a provisioned instance, and all its data, when this resource is deleted."""
    rate_limit: VertexRateLimit | None = None
    """Limits on each pod."""


class LoggingRateLimit(Typed):
    entries_per_second: values.Rate | None = None
    """The most entries that one pod sends. Others wait."""
    bytes_per_second: values.Bytes | None = None
    """The most bytes that one pod sends, such as 256Ki."""


class CloudLogging(Destination):
    project: values.Project | None = None
    """The Google Cloud project that receives logs/**/*.jsonl and Orbax's checkpoint records."""
    log_name: values.NameTemplate | None = None
    """The log's name. Without it, each file's log is named after the file."""
    rate_limit: LoggingRateLimit | None = None
    """Limits on each pod."""


class Mlflow(Destination):
    tracking_uri: values.Endpoint | None = None
    """The tracking server, such as http://mlflow.tools.svc.cluster.local:5000."""
    experiment: values.RunTemplate | None = None
    """The experiment's name. It is created if it does not exist."""
    credentials_secret: values.ObjectName | None = None
    """A Secret with MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."""


class ConsoleRateLimit(Typed):
    lines_per_second: values.Rate | None = None
    """The most ordinary lines shown. Warnings and errors have a budget of their own."""
    bytes_per_second: values.Bytes | None = None
    """The most bytes shown, such as 64Ki. A line that runs past it is cut."""


class Entrypoint(Typed):
    image: values.Name
    """The images that have it. * matches any text, as in registry.example/team/*."""
    command: Annotated[list[str], Field(min_length=1, max_length=32)]
    """Their ENTRYPOINT."""
    args: Annotated[list[str], Field(max_length=32)] | None = None
    """Their CMD, for a container that has no args either."""


class Console(Destination):
    enabled: bool | None = None
    """false leaves the container's command and output untouched, unless a policy limits the console."""
    level: values.Level | None = None
    """Lines below this level are held back: DEBUG, INFO, WARNING or ERROR."""
    progress_interval: values.ProgressInterval | None = None
    """How often a progress bar is shown, or Never for its last frame only."""
    step_pattern: values.Name | None = None
    """A regular expression for step lines that the relay does not know. The group named step, or else the
    first, is the step. Each other named group becomes a curve."""
    metrics: bool | None = None
    """Whether step lines become curves, in the run folder console."""
    entrypoints: Annotated[list[Entrypoint], Field(max_length=64)] | None = None
    """What images run, so that a container with no command can have a relay. The first match applies, and a
    policy's entries follow a RunTelemetry's."""
    rate_limit: ConsoleRateLimit | None = None
    """Limits on each container."""

    @field_validator("step_pattern")
    @classmethod
    def _captures_a_step(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(r"put the step's digits in a group, as in 'step (\d+)'")
        except (re.error, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern


class Health(Typed):
    enabled: bool | None = None
    """false turns off the verdicts Stalled, NonFinite and Slowed."""
    stall_after: values.Duration | None = None
    """How long steps may stop before the run is Stalled. By default it is learned from the run."""


class AgentAmounts(Typed):
    cpu: values.Amount | None = None
    """Such as 100m."""
    memory: values.Amount | None = None
    """Such as 256Mi."""


class AgentResources(Typed):
    requests: AgentAmounts | None = None
    """What the agent is scheduled with."""
    limits: AgentAmounts | None = None
    """What the agent may use at most."""


class Agent(Typed):
    resources: AgentResources | None = None
    """Overrides the amounts that follow from the destinations in use."""
    run_as_user: Annotated[int, Field(strict=True, ge=0, le=2**31 - 1)] | None = None
    """The trainer's user ID, where only its image declares it. The agent must be able to read its files."""


class Telemetry(Typed):
    """What a RunTelemetry and a policy's defaults can both say."""

    container: values.ObjectName | None = None
    """The training container. Without it, those that ask for an accelerator, else the pod's default
    container, else its first."""
    paths: Annotated[list[values.WatchedPath], Field(min_length=1, max_length=16)] | None = None
    """The folders to watch. The first is exported as RUNTELEMETRY_DIR. They may hold {namespace}, {run_name}
    and {run_id}."""
    exclude: (
        Annotated[list[Annotated[values.Name, AfterValidator(_valid_exclusion)]], Field(max_length=64)] | None
    ) = None
    """Globs for files and folders that are not uploaded, relative to a watched path or beginning with one.
    Setting it replaces the default list."""
    flush_interval: values.FlushInterval | None = None
    """How often new data is sent, and so how much a lost node can take with it."""
    log_interval: values.LogInterval | None = None
    """Keep a point once the step has advanced by this many steps, or this much time has passed. It applies to
    every destination, the console too. Without it, everything is kept."""
    storage: Storage | None = None
    """A bucket or folder for event files, artifacts, the console's archive and delivery records."""
    artifacts: Annotated[list[ArtifactRule], Field(max_length=32)] | None = None
    """Remote names for files. The first matching rule applies; other files keep their path."""
    vertex: Vertex | None = None
    """Vertex AI TensorBoard."""
    cloud_logging: CloudLogging | None = None
    """Google Cloud Logging."""
    mlflow: Mlflow | None = None
    """An MLflow tracking server."""
    console: Console | None = None
    """What reaches the container's log."""
    health: Health | None = None
    """How the run's health is judged."""
    agent: Agent | None = None
    """The injected sidecar."""


class RunTelemetrySpec(Telemetry):
    selector: Selector | None = None
    """Further pods to cover. Pods labelled runtelemetry.dev/name with this resource's name always are."""

    @model_validator(mode="after")
    def _encryption_applies(self) -> Self:
        """Not checked after the merge, where a policy's default may meet a store that it is not meant for."""
        if self.storage and (encryption := self.storage.encryption):
            if not (self.storage.url or "s3://").startswith("s3://"):
                raise ValueError("storage.encryption is for s3:// only: give this bucket a default key")
            if encryption.key_id and encryption.type == "AES256":
                raise ValueError("storage.encryption of type AES256 takes no keyId: set type to aws:kms")
        return self


class RunTelemetry(Resource):
    """Says where the telemetry of training pods in one namespace goes."""

    spec: RunTelemetrySpec = RunTelemetrySpec()
    """Every field is optional; one destination is enough."""

    @field_validator("metadata")
    @classmethod
    def _name_fits_a_label(cls, metadata: Metadata) -> Metadata:
        if len(metadata.name) > _LONGEST_LABEL_VALUE:
            raise ValueError(
                f"the name is used as a label, so shorten it to {_LONGEST_LABEL_VALUE} characters"
            )
        return metadata
