"""Where `run` and `sync` on this machine stored their runs, so that a name needs no cluster."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import msgspec

from runtelemetry.contract.settings import Settings
from runtelemetry.stores import layout


class Sender(msgspec.Struct, frozen=True):
    """The latest command that sent a run. A home folder may be shared, so its host is noted too."""

    host: str
    process: int
    pod_uid: str


class LocalRun(msgspec.Struct, frozen=True):
    name: str
    location: str
    endpoint: str
    resource: str
    namespace: str = ""
    rank: str = ""
    folder: str = ""  # It is the one that was watched.
    sender: Sender | None = None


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
    same = (each for each in remembered() if _place(each) == _place(run))
    return sorted({each.folder for each in same} - {run.folder})


def dead_senders() -> set[str]:
    """The pod UIDs of this machine's commands that have ended. One that was killed has left no word."""
    host, senders = socket.gethostname(), [each.sender for each in remembered() if each.sender]
    alive = {each.pod_uid for each in senders if each.host != host or _exists(each.process)}
    return {each.pod_uid for each in senders} - alive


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
        Sender(socket.gethostname(), os.getpid(), identity.pod_uid),
    )


def _place(run: LocalRun) -> tuple[str, ...]:
    return run.name, run.location, run.endpoint, run.namespace, run.rank


def _exists(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
