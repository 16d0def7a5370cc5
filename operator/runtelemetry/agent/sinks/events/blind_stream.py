"""A stream for credentials that can write and cannot read: an object for each flush, and a local memory.

A write's name and bytes are saved before it is sent. Sending them again can then do no harm, which takes
the place of looking.
"""

import io
import logging
import shutil
import time
from contextlib import nullcontext, suppress
from typing import IO

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.sinks.events.bookmark import pack, unpack
from runtelemetry.agent.sinks.events.stream import Write
from runtelemetry.agent.state import SavedState
from runtelemetry.errors import ConflictError
from runtelemetry.stores import Store, layout

log = logging.getLogger(__name__)


class _Journal(msgspec.Struct, frozen=True):
    write_id: str = ""
    number: int = 0
    cursors: bytes = b""
    unconfirmed: bool = False


class BlindStream:
    """The same methods as `Stream`."""

    def __init__(self, store: Store, state: SavedState, folder: str) -> None:
        self._store, self._state, self._folder = store, state, folder
        self._name = f"blind-{layout.digest(folder)}"
        self._outbox = state.folder / f"{self._name}.outbox"
        self._journal = state.load(self._name, _Journal) or _Journal()
        self._unsaved: IO[bytes] | None = None  # the outbox, when the disk has no room for it
        self.cursors = unpack(self._journal.cursors)

    def load(self) -> str:
        if self._journal.unconfirmed:
            self._send()
        return self._journal.write_id

    def write(self, write: Write) -> None:
        try:
            self._state.folder.mkdir(parents=True, exist_ok=True)
            with self._outbox.open("wb") as outbox:
                write.data.seek(0)
                shutil.copyfileobj(write.data, outbox)
        except OSError as error:
            log.warning(
                "Cannot save a flush in %s, so a restart may repeat it: %s", self._state.folder, error
            )
            write.data.seek(0)
            self._unsaved = io.BytesIO(write.data.read())
        # By the clock, so that it sorts after the objects of an earlier attempt, which we cannot list.
        number = max(self._journal.number + 1, time.time_ns() // 1000)
        self.cursors |= write.moved
        self._journal = _Journal(write.id, number, pack(self.cursors), unconfirmed=True)
        if self._unsaved is None:
            self._state.save(self._name, self._journal)
        self._send()

    def tidy(self, finished: bool) -> None:
        """Nothing is staged."""

    def _send(self) -> None:
        key = layout.events_key(self._folder, self._journal.number)
        outbox = self._outbox.open("rb") if self._unsaved is None else nullcontext(self._unsaved)
        with outbox as data, suppress(ConflictError):
            self._store.upload(key, data, data.seek(0, io.SEEK_END), create_only=True)
        self._journal, self._unsaved = replace(self._journal, unconfirmed=False), None
        self._state.save(self._name, self._journal)
