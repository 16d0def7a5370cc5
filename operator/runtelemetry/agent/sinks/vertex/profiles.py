"""A profiling session is a folder of files, and becomes one point that names them all."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from runtelemetry.agent.omissions import printable
from runtelemetry.agent.sinks.vertex.points import Blob, Kind, Series, ValueType, timestamp
from runtelemetry.stores import Store

_PATH = re.compile(r"(?:(?P<folder>.*)/)?plugins/profile/(?P<session>[^/]+)/[^/]+", re.DOTALL)
_KIND = Kind(ValueType.BLOB_SEQUENCE, "profile")

Sent = dict[str, dict[str, str]]  # versions, by session folder and then by file name


class ProfileFile(NamedTuple):
    path: str
    version: str
    store_at: Callable[[Store, str], bool]
    done: Callable[[], None]


def is_profile(path: str) -> bool:
    return _PATH.fullmatch(path) is not None


def sessions(files: Iterable[ProfileFile], sent: Sent, run_of: Callable[[str], str]) -> Iterator[Series]:
    """Each session that has a new file. Asking for the next one says that the last was written."""
    by_session: defaultdict[str, dict[str, ProfileFile]] = defaultdict(dict)
    for file in files:
        session, _, name = printable(file.path).rpartition("/")
        by_session[session][name] = file
    for session, members in by_session.items():
        before = sent.get(session, {})
        new = {name: file for name, file in members.items() if before.get(name) != file.version}
        if new and (place := _PATH.fullmatch(f"{session}/file")):
            # A later point replaces the earlier one, so it has to name the earlier files too.
            blobs = [
                Blob(name, new[name].store_at if name in new else _already_stored)
                for name in sorted({*before, *new})
            ]
            point = timestamp(time.time()), blobs
            yield Series(run_of(place["folder"] or ""), place["session"], _KIND, {0: point})
            sent[session] = before | {name: file.version for name, file in new.items()}
        for file in members.values():
            file.done()


def _already_stored(store: Store, key: str) -> bool:
    return True
