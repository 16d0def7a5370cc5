"""Where `run` and `sync` on this machine stored their runs, so that a name needs no cluster."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from runtelemetry.contract.settings import Settings
from runtelemetry.stores import layout


class LocalRun(msgspec.Struct, frozen=True):
    name: str
    location: str
    endpoint: str
    resource: str


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "runtelemetry")


def remember(settings: Settings) -> None:
    """It is only a convenience, since the run's URL always works."""
    if storage := settings.storage:
        run = LocalRun(
            settings.identity.run_name,
            layout.run_url(storage, settings.identity),
            storage.endpoint,
            settings.resource,
        )
        with suppress(OSError):
            Path(settings.state_dir, "run.json").write_bytes(msgspec.json.encode(run))


def remembered() -> list[LocalRun]:
    found = []
    for path in state_home().glob("*/run.json"):
        with suppress(OSError, msgspec.DecodeError):
            found.append(msgspec.json.decode(path.read_bytes(), type=LocalRun))
    return list(dict.fromkeys(found))
