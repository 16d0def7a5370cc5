"""ClusterTelemetryPolicy."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, WithJsonSchema

from runtelemetry.api import values
from runtelemetry.api.base import Resource, Typed
from runtelemetry.api.resource import ConsoleRateLimit, LoggingRateLimit, Telemetry, VertexRateLimit
from runtelemetry.api.selector import Selector

_BOUNDED = Field(max_length=128)  # CEL's cost estimate needs a bound on every list that it looks into
# Older API servers refuse any CEL rule on an int-or-string in a list as too costly. The webhook checks it.
_BytesInList = Annotated[values.Bytes, WithJsonSchema({"x-kubernetes-int-or-string": True})]


class ConsoleLimits(ConsoleRateLimit):
    min_log_interval: values.LogInterval | None = None
    """The shortest console.logInterval."""
    exempt_containers: Annotated[list[values.ObjectName], _BOUNDED] | None = None
    """Sidecars that the limits leave alone. A training container is never exempt."""


class Limits(Typed):
    min_flush_interval: values.FlushInterval | None = None
    """The shortest flushInterval."""
    console: ConsoleLimits | None = None
    """Limits on every container of a pod. A container that cannot run under the relay is refused."""
    cloud_logging: LoggingRateLimit | None = None
    """Limits on each pod's Cloud Logging writes."""
    vertex: VertexRateLimit | None = None
    """Limits on each pod's Vertex requests."""


class Allow(Typed):
    storage_urls: Annotated[list[values.StorageUrl], _BOUNDED] | None = None
    """Folders below which storage, artifacts and vertex.source must lie. May hold {namespace}."""
    storage_endpoints: Annotated[list[values.Endpoint], _BOUNDED] | None = None
    """Values of storage.endpoint. With storageUrls alone, only this policy's own default is allowed."""
    google_projects: Annotated[list[values.Project], _BOUNDED] | None = None
    """Projects for Vertex and Cloud Logging."""
    vertex_regions: Annotated[list[values.Region], _BOUNDED] | None = None
    """Regions for Vertex."""
    vertex_instances: Annotated[list[values.InstanceName], _BOUNDED] | None = None
    """Existing instances that vertex.tensorboard may name, as projects/P/locations/L/tensorboards/N."""
    mlflow_servers: Annotated[list[values.Endpoint], _BOUNDED] | None = None
    """Values of mlflow.trackingUri. With any other list alone, only this policy's own default is allowed."""


class Quota(Typed):
    project: values.Project
    """The project whose quota is shared."""
    region: values.Region | None = None
    """The Vertex region. Without it, the budget holds for each region."""
    vertex_requests_per_minute: values.Rate | None = None
    """What all pods together may spend."""
    logging_bytes_per_minute: _BytesInList | None = None
    """What all pods together may write, such as 100Mi."""


class PolicySpec(Typed):
    mode: Literal["Enforce", "Warn", "Audit"] = "Enforce"
    """Audit changes nothing, and reports what Enforce would do. Warn applies all that it can, and refuses no
    pod. Enforce refuses the pods of new workloads that break it."""
    priority: Annotated[int, Field(strict=True)] = 0
    """Among defaults the highest priority wins, then the first name. Limits ignore it."""
    namespace_selector: Selector = Selector()
    """The namespaces covered. Empty: all."""
    pod_selector: Selector = Selector()
    """The pods covered. Empty: pods of a known workload kind, with an accelerator, or with a RunTelemetry."""
    defaults: Telemetry = Telemetry()
    """Settings for covered pods, which need no RunTelemetry. A RunTelemetry overrides them field by field."""
    limits: Limits = Limits()
    """Ceilings. The strictest of all policies wins, and a looser value is clamped to it."""
    allow: Allow = Allow()
    """Where data may go. An address must be allowed by every policy; an absent list allows all."""
    require: list[Literal["storage", "vertex", "cloudLogging", "mlflow"]] = Field(default_factory=list)
    """Destinations that covered pods must have, and cannot turn off."""
    quotas: Annotated[list[Quota], _BOUNDED] = Field(default_factory=list)
    """Budgets that the controller shares among all the pods that write to a project."""


class ClusterTelemetryPolicy(Resource):
    """Defaults, limits and allow-lists for training pods across the cluster."""

    spec: PolicySpec = PolicySpec()
    """Every field is optional."""

    @property
    def enforced(self) -> bool:
        return self.spec.mode == "Enforce"

    @property
    def applies(self) -> bool:
        return self.spec.mode != "Audit"

    def for_workload(self, created_at: float | None, namespace_labelled_at: Mapping[str, float]) -> Self:
        """A workload from before this spec covered its namespace keeps getting its pods, as under Warn."""
        if not self.enforced or created_at is None:
            return self
        selected_at = (
            namespace_labelled_at.get(key, 0) for key in self.spec.namespace_selector.label_names()
        )
        if created_at >= max((self.metadata.spec_changed_at, *selected_at)):
            return self
        return self.in_mode("Warn")

    def in_mode(self, mode: Literal["Enforce", "Warn"]) -> Self:
        return self.model_copy(update={"spec": self.spec.model_copy(update={"mode": mode})})
