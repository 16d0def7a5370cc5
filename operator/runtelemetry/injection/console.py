"""Putting a container's command under the relay."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import msgspec

from runtelemetry.api.resource import Entrypoint
from runtelemetry.contract import names
from runtelemetry.contract.admission import Notice
from runtelemetry.contract.settings import Console, Settings
from runtelemetry.injection import amounts, parts, variables
from runtelemetry.injection.pods import Json
from runtelemetry.relay import launch

_A_DAY = 86400
# The relay takes 15 MiB of its container's memory. Its runtime, spool and curves take 140 MiB of disk.
_LEAST_MEMORY_MIB = 64
_LEAST_DISK_MIB = 256


def entrypoint_of(container: Json, entrypoints: Sequence[Entrypoint]) -> Json:
    """The fields that spell out what a container with no `command` runs, if that has been stated."""
    matching = (each for each in entrypoints if fnmatchcase(container.get("image", ""), each.image))
    if container.get("command") or (found := next(matching, None)) is None:
        return {}
    arguments = container.get("args") or list(map(variables.literal, found.args or ()))
    return {"command": list(map(variables.literal, found.command))} | (
        {"args": arguments} if arguments else {}
    )


def obstacle(pod: Json, container: Json) -> str | None:
    """Why the container cannot run under the relay, with the remedy."""
    if not launch.unwrap(container.get("command") or ()):
        remedy = "copy its image's entrypoint into one, or state that in console.entrypoints"
        return f"container {container['name']} has no `command`; {remedy}"
    if container.get("tty"):
        return f"container {container['name']} has a terminal; remove `tty: true`"
    memory = amounts.of_container(container, "limits", "memory") or amounts.pod_level(pod, "limits", "memory")
    if memory and memory < _LEAST_MEMORY_MIB * 2**20:
        return (
            f"container {container['name']} has no memory to spare; raise its limit to {_LEAST_MEMORY_MIB}Mi"
        )
    if 0 < amounts.of_containers(pod, "limits", "ephemeral-storage") < _LEAST_DISK_MIB * 2**20:
        return f"the pod has no disk to spare; raise its ephemeral-storage limit to {_LEAST_DISK_MIB}Mi"
    return None


def wrap(container: Json, settings: Settings) -> None:
    container["command"] = launch.wrap(
        container["command"],
        msgspec.json.encode(settings.console).decode(),
        f"{names.CONSOLE_DIR}/{container['name']}",
        names.RELAY_DIR,
        archive=settings.storage is not None,
        checkpoints=settings.cloud_logging is not None,
    )
    container["volumeMounts"] = [
        *(container.get("volumeMounts") or ()),
        {"name": parts.RELAY_VOLUME, "mountPath": names.RELAY_DIR, "readOnly": True},
        {"name": parts.CONSOLE_VOLUME, "mountPath": names.CONSOLE_DIR},
    ]


def hint(container: Json, console: Console, obstacle: str) -> Notice:
    """Do what can be done without the relay, and say what is missing."""
    if console == Console():
        return Notice("CheckpointsNotCollected", f"Orbax's records do not reach Cloud Logging: {obstacle}")
    if console.progress_seconds != 0:
        # TQDM_MININTERVAL is the only variable that is safe in every tqdm, and only as a bare number.
        seconds = _A_DAY if console.progress_seconds is None else console.progress_seconds
        variables.set_defaults(container, {"TQDM_MININTERVAL": f"{seconds:g}"})
    return Notice("ConsoleNotLimited", f"the console is not throttled or archived: {obstacle}")
