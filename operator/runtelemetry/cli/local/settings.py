"""What the webhook would have worked out for a pod, worked out for a process on this machine."""

import os
import secrets
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from runtelemetry import templates
from runtelemetry.api import manifests
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract.names import NAME_LABEL
from runtelemetry.contract.settings import Identity, Settings
from runtelemetry.contract.workload import described
from runtelemetry.policy import destinations
from runtelemetry.policy.settings import to_settings
from runtelemetry.reading.local_runs import state_home
from runtelemetry.stores.layout import digest

# Rank and world size, from the first launcher that has set them.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("NODE_RANK", "NNODES"),
    ("PET_NODE_RANK", "PET_NNODES"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_ATTEMPTS = ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")


class UsageError(Exception):
    """Names the mistake and its remedy."""


def for_run(resource_file: Path, name: str, folder: Path | None, command: Sequence[str] = ()) -> Settings:
    resource = _read(resource_file)
    chosen = folder or os.environ.get("RUNTELEMETRY_DIR")
    stated = resource.spec.paths or []
    if not chosen and (not stated or "run_name" in templates.placeholders(stated[0])):
        name = name or f"{resource.metadata.name}-{_launch_id(os.environ)}"
    name = name or f"{resource.metadata.name}-{Path(chosen or stated[0]).resolve().name}"
    identity = Identity(resource.metadata.namespace or "default", name)
    paths = [Path(path) for path in templates.watched_paths(stated, identity)]
    if chosen:
        paths[:1] = [Path(chosen)]
    if paths:
        return _settings(resource, name, paths, command)
    # Ranks that shared a folder would send each other's curves.
    rank, world_size = rank_and_world_size(os.environ)
    own = Path("telemetry", name.replace("/", "-") + f".rank-{rank}" * (world_size > 1))
    return replace(_settings(resource, name, [own], command), shared_paths=())


def for_sync(resource_file: Path, name: str, folder: Path) -> Settings:
    resource = _read(resource_file)
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder; name the one that holds the trainer's logs")
    settings = _settings(resource, name, [folder])
    if not Path(settings.console_dir).exists():  # else `run` has left a console, perhaps unsent
        settings = replace(settings, console=None)
    if not destinations.in_use(settings):
        raise UsageError(
            f"{resource_file} names no destination; set storage.url, vertex, cloudLogging or mlflow"
        )
    return settings


def rank_and_world_size(environment: Mapping[str, str]) -> tuple[int, int]:
    for rank_variable, size_variable in _RANK_VARIABLES:
        if environment.get(rank_variable, "").isdecimal():
            rank = int(environment[rank_variable])
            return rank, max(rank + 1, _number(environment, size_variable))
    return 0, 1


def _read(resource_file: Path) -> RunTelemetry:
    try:
        return manifests.read_resource(resource_file)
    except manifests.ManifestError as error:
        raise UsageError(str(error)) from None


def _settings(
    resource: RunTelemetry, name: str, folders: list[Path], command: Sequence[str] = ()
) -> Settings:
    paths = tuple(dict.fromkeys(str(folder.resolve()) for folder in folders))
    rank, world_size = rank_and_world_size(os.environ)
    namespace = resource.metadata.namespace or "default"
    run_name = name or f"{resource.metadata.name}-{Path(paths[0]).name}"
    host = socket.gethostname()
    # The same for each command on this run and folder, which therefore act as one pod that restarts.
    uid = digest(repr((host, paths[0], namespace, run_name, rank)))
    attempt = sum(_number(os.environ, variable) for variable in _ATTEMPTS)
    identity = Identity(
        namespace, run_name, rank, world_size, attempt, "Process", f"on-{host}", uid, node=host
    )
    settings = to_settings(resource.spec, identity)
    state = state_home() / digest(repr((uid, _destinations(settings))))
    return replace(
        settings,
        paths=paths,
        shared_paths=paths if world_size > 1 else (),
        resource=resource.metadata.name,
        workload=replace(
            described((), command, {NAME_LABEL: resource.metadata.name}, os.environ), kind="Process"
        ),
        grace_seconds=float("inf"),  # the last flush goes on for as long as it makes progress
        state_dir=str(state),
        console_dir=str(state / "relay"),
    )


def _destinations(settings: Settings) -> object:
    """What was sent to one place has not been sent to another."""
    storage, vertex, logging = settings.storage, settings.vertex, settings.cloud_logging
    return (
        # A run has no id here, so that level is not there, as it was not under release 0.1.0.
        storage and (storage.url, storage.path.replace("/{run_id}", ""), storage.endpoint),
        vertex and (vertex.project, vertex.region, vertex.tensorboard, vertex.experiment),
        logging and (logging.project, logging.log_name),
        # Without MLflow there is no fourth part, so the state of release 0.1.0 is still found.
        *([(settings.mlflow.tracking_uri, settings.mlflow.experiment)] if settings.mlflow else []),
    )


def _launch_id(environment: Mapping[str, str]) -> str:
    """The same for all the processes of one launch, and as far as can be had, new for each launch."""
    if job := environment.get("SLURM_JOB_ID"):
        return job
    if rank_and_world_size(environment)[1] > 1:
        return environment.get("TORCHELASTIC_RUN_ID", "run")
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _number(environment: Mapping[str, str], variable: str) -> int:
    text = environment.get(variable, "")
    return int(text) if text.isdecimal() else 0
