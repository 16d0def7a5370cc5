"""A stream for credentials that can write and cannot read: an object for each flush, and a local memory.

A write's name and bytes are saved before it is sent. Sending them again can then do no harm, which takes
the place of looking.
"""

import io
import logging
import shutil
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.pipeline.state import Table
from runtelemetry.agent.sinks.bucket.bookmark import pack, unpack
from runtelemetry.agent.sinks.bucket.stream import Stream, Write
from runtelemetry.errors import ConflictError
from runtelemetry.stores import layout

log = logging.getLogger(__name__)

JOURNALS = "journals"


class Journal(msgspec.Struct, frozen=True):
    """The last write of a stream."""

    write_id: str = ""
    number: int = 0
    moved: bytes = b""
    unconfirmed: bool = False
    writes: int = 0


def outbox_path(state_folder: Path, name: str) -> Path:
    return state_folder / f"{name}.outbox"


class WriteOnlyStream(Stream):
    _unsaved: IO[bytes] | None = None  # This stands in for the outbox when the disk has no room for it.

    @property
    def grows(self) -> bool:
        return False

    def load(self) -> str:
        journal = self._journals.get(self._name) or Journal()
        if journal.unconfirmed:
            self._send(journal)
        self._learn(unpack(journal.moved))
        self.writes = journal.writes
        return journal.write_id

    def write(self, write: Write) -> None:
        state = self._context.state
        write.data.seek(0)
        try:
            with outbox_path(state.folder, self._name).open("wb") as outbox:
                shutil.copyfileobj(write.data, outbox)
        except OSError as error:
            log.warning("Cannot save a flush in %s, so a restart may repeat it: %s", state.folder, error)
            write.data.seek(0)
            self._unsaved = io.BytesIO(write.data.read())
        # The number goes by the clock, to sort after the objects of an earlier attempt, which we cannot list.
        before = self._journals.get(self._name) or Journal()
        number = max(before.number + 1, int(self._context.clock.wall() * 1e6))
        journal = Journal(write.id, number, pack(write.moved), True, before.writes + 1)
        self._journals.put(self._name, journal)
        state.save()
        self._send(journal)
        self.writes = journal.writes

    @cached_property
    def _name(self) -> str:
        return layout.digest(self._keys.prefix)

    @cached_property
    def _journals(self) -> Table[Journal]:
        return self._context.state.table(JOURNALS, Journal)

    def _send(self, journal: Journal) -> None:
        state, path = self._context.state, outbox_path(self._context.state.folder, self._name)
        try:
            with (
                nullcontext(self._unsaved) if self._unsaved else path.open("rb") as data,
                suppress(ConflictError),
            ):
                self._store.upload(
                    self._keys.key(journal.number), data, data.seek(0, io.SEEK_END), create_only=True
                )
        except FileNotFoundError:  # The outbox was in the memory of an agent that is gone.
            self._journals.put(self._name, Journal(number=journal.number, writes=journal.writes))
            raise
        self._unsaved = None
        self._journals.put(self._name, replace(journal, unconfirmed=False))
        state.save()
        path.unlink(missing_ok=True)
