"""From a spec as people write it to the plain numbers that the agent and the relay work with."""

from runtelemetry import templates
from runtelemetry.api import resource, values
from runtelemetry.api.resource import Telemetry
from runtelemetry.contract import settings
from runtelemetry.contract.settings import Identity, Settings
from runtelemetry.policy.merge import resolve


def to_settings(spec: Telemetry, identity: Identity) -> Settings:
    """The settings of a spec on its own, as outside a cluster."""
    return from_effective(resolve(spec, (), identity.namespace).spec, identity)


def from_effective(spec: Telemetry, identity: Identity) -> Settings:
    """`spec` comes from `resolve`, which has filled in every default."""
    return Settings(
        identity=identity,
        paths=templates.watched_paths(spec.paths or (), identity),
        exclude=tuple(spec.exclude or ()),
        flush_seconds=values.seconds(spec.flush_interval or ""),
        storage=_storage(spec.storage, spec.artifacts or []) if spec.storage else None,
        vertex=_vertex(spec.vertex) if spec.vertex else None,
        cloud_logging=_cloud_logging(spec.cloud_logging) if spec.cloud_logging else None,
        console=_console(spec),
        mlflow=_mlflow(spec.mlflow) if spec.mlflow else None,
        health=_health(spec.health or resource.Health()),
    )


def _mlflow(mlflow: resource.Mlflow) -> settings.Mlflow:
    uri = (mlflow.tracking_uri or "").rstrip("/")
    return settings.Mlflow(uri, mlflow.experiment or "", values.interval(mlflow.log_interval))


def _health(health: resource.Health) -> settings.Health:
    stall_seconds = values.seconds(health.stall_after) if health.stall_after else None
    return settings.Health(health.enabled is not False, stall_seconds)


def _bytes(amount: int | str | None) -> int | None:
    return int(values.quantity(amount)) if amount else None


def _storage(storage: resource.Storage, rules: list[resource.ArtifactRule]) -> settings.Storage:
    return settings.Storage(
        url=(storage.url or "").rstrip("/"),
        path=storage.path or "",
        endpoint=storage.endpoint or "",
        interval=values.interval(storage.log_interval),
        artifacts=tuple(settings.ArtifactRule(rule.include, rule.remote_name) for rule in rules),
        addressing=storage.addressing or "",
        encryption=_encryption(storage.encryption) if storage.encryption else None,
    )


def _encryption(encryption: resource.Encryption) -> settings.Encryption:
    # The key of a policy's default can end up beside a tenant's AES256, which takes none.
    key_id = "" if encryption.type == "AES256" else encryption.key_id or ""
    return settings.Encryption(encryption.type, key_id)


def _vertex(vertex: resource.Vertex) -> settings.Vertex:
    return settings.Vertex(
        project=vertex.project or "",
        region=vertex.region or "",
        experiment=vertex.experiment or "",
        tensorboard=str(vertex.tensorboard or ""),
        source=vertex.source or "",
        requests_per_minute=(vertex.rate_limit or resource.VertexRateLimit()).requests_per_minute,
        interval=values.interval(vertex.log_interval),
    )


def _cloud_logging(logging: resource.CloudLogging) -> settings.CloudLogging:
    limit = logging.rate_limit or resource.LoggingRateLimit()
    return settings.CloudLogging(
        project=logging.project or "",
        log_name=logging.log_name or "",
        entries_per_second=limit.entries_per_second,
        bytes_per_second=_bytes(limit.bytes_per_second),
        interval=values.interval(logging.log_interval),
    )


def _console(spec: Telemetry) -> settings.Console | None:
    console = spec.console
    if console is None:
        # Orbax prints its checkpoint records, so Cloud Logging needs a relay that only listens.
        return settings.Console() if spec.cloud_logging else None
    if console.enabled is False:
        return None
    progress, limit = console.progress_interval or "", console.rate_limit or resource.ConsoleRateLimit()
    return settings.Console(
        interval=values.interval(console.log_interval),
        level=(console.level or "").upper(),
        progress_seconds=None if progress.lower() == "never" else values.seconds(progress),
        lines_per_second=limit.lines_per_second,
        bytes_per_second=_bytes(limit.bytes_per_second),
        metrics=console.metrics is not False,
        step_pattern=console.step_pattern or "",
    )
