"""Putting a container's command under the relay."""

import msgspec

from runtelemetry.contract import names
from runtelemetry.contract.admission import Notice
from runtelemetry.contract.settings import Console, Settings
from runtelemetry.injection import parts, variables
from runtelemetry.injection.pods import Json
from runtelemetry.relay import launch

_A_DAY = 86400


def obstacle(container: Json) -> str | None:
    """Why the container cannot run under the relay, with the remedy."""
    if not launch.unwrap(container.get("command") or ()):
        return f"container {container['name']} has no `command`; copy its image's entrypoint into one"
    if container.get("tty"):
        return f"container {container['name']} has a terminal; remove `tty: true`"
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


def hint(container: Json, console: Console) -> Notice:
    """Do what can be done without the relay, and say what is missing."""
    if console == Console():
        return Notice(
            "CheckpointsNotCollected", f"Orbax's records do not reach Cloud Logging: {obstacle(container)}"
        )
    if console.progress_seconds != 0:
        # TQDM_MININTERVAL is the only variable that is safe in every tqdm, and only as a bare number.
        seconds = _A_DAY if console.progress_seconds is None else console.progress_seconds
        variables.set_defaults(container, {"TQDM_MININTERVAL": f"{seconds:g}"})
    return Notice("ConsoleNotLimited", f"the console is not throttled or archived: {obstacle(container)}")
