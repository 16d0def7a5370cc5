"""Where `run` and `sync` on this machine stored their runs, so that a name needs no cluster."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runtelemetry.contract.settings import Settings
from runtelemetry.stores import layout


class LocalRun(msgspec.Struct, frozen=True):
    name: str
    location: str
    endpoint: str
    resource: str
    namespace: str = ""
    rank: str = ""
    folder: str = ""  # It is the one that was watched.


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "runtelemetry")


def remember(settings: Settings) -> None:
    """It is only a convenience, since the run's URL always works."""
    if run := _described(settings):
        with suppress(OSError):
            Path(settings.state_dir, "run.json").write_bytes(msgspec.json.encode(run))


def other_folders(settings: Settings) -> list[str]:
    """The folders, besides its own, from which this machine has stored the same rank of the same run."""
    if (run := _described(settings)) is None:
        return []
    same = (each for each in remembered() if replace(each, folder=run.folder, resource=run.resource) == run)
    return sorted({each.folder for each in same} - {run.folder})


def remembered() -> list[LocalRun]:
    found = []
    for path in state_home().glob("*/run.json"):
        with suppress(OSError, msgspec.DecodeError):
            found.append(msgspec.json.decode(path.read_bytes(), type=LocalRun))
    return list(dict.fromkeys(found))


def _described(settings: Settings) -> LocalRun | None:
    storage, identity = settings.storage, settings.identity
    if storage is None:
        return None
    return LocalRun(
        identity.run_name,
        layout.run_url(storage, identity),
        storage.endpoint,
        settings.resource,
        identity.namespace,
        str(identity.rank),
        settings.paths[0],
    )
