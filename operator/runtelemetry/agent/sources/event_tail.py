"""Follows a sink's event files, and moves each cursor only when the sink says that the data is safe."""

import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from runtelemetry.agent.context import Context
from runtelemetry.agent.omissions import omission
from runtelemetry.agent.sources.event_reader import (
    HEAD_BYTES,
    Cursor,
    Read,
    Stretch,
    continues,
    cursor_at,
    stretches,
)
from runtelemetry.agent.sources.files import WatchedFile

# How long a hole or a torn record is given to be filled in. NFS writes dirty pages back within 30 s.
PATIENCE_SECONDS = 60
_MOST_NAMES_PER_HEAD = 8  # files begin alike only if they are copies, or the clock stands still


class Batch(NamedTuple):
    file: WatchedFile
    stretch: Stretch
    closes: bool = False  # an empty batch that marks the end of this version of the file
    torn_bytes: int = 0


class EventTail:
    """Use it so, committing batches in order and as late as need be:

        for file in context.feed.changed():
            for batch in tail.batches(file):
                send(batch.stretch.payloads)  # or .data; either may be empty
                tail.commit(batch)

    After a failure, `batches` starts again from the last commit. `cursors` is the sink's to save and restore.
    """

    def __init__(self, context: Context, cursors: dict[str, Cursor] | None = None) -> None:
        self.cursors = {} if cursors is None else cursors
        self._context = context
        self._stuck: dict[str, tuple[int, float]] = {}  # by name: at which offset, since when

    @property
    def cursors(self) -> dict[str, Cursor]:
        """By `WatchedFile.name`."""
        return self._cursors

    @cursors.setter
    def cursors(self, cursors: dict[str, Cursor]) -> None:
        self._cursors = cursors
        self._names_by_head: dict[bytes, tuple[str, ...]] = {}
        for name, cursor in cursors.items():
            self._index(name, cursor)

    def batches(self, file: WatchedFile) -> Iterator[Batch]:
        stream = self._context.feed.open(file)
        if stream is None:
            return
        with stream:
            size = os.fstat(stream.fileno()).st_size

            def read(offset: int, length: int) -> bytes:
                return os.pread(stream.fileno(), length, offset)

            cursor = self.cursors.get(file.name) or self._cursor_before_rename(file, read, size)
            if cursor.offset < (inherited := self._context.feed.inherited(file)) <= size:
                cursor = cursor_at(read, inherited)
            if continues(read, size, cursor):
                self._context.feed.advance(file, cursor.offset)
            given_up = self._out_of_patience(file, cursor)
            for stretch in stretches(read, size, cursor, skip_damage=given_up):
                cursor = stretch.cursor
                yield Batch(file, stretch)
        left = max(0, size - cursor.offset)
        if left and not given_up:
            self._note_stuck(file, cursor)
        else:
            self._stuck.pop(file.name, None)
            yield Batch(file, Stretch(cursor, [], b""), closes=True, torn_bytes=left)

    def commit(self, batch: Batch) -> None:
        file, stretch = batch.file, batch.stretch
        self.cursors[file.name] = stretch.cursor
        self._index(file.name, stretch.cursor)
        self._context.feed.advance(file, stretch.cursor.offset)
        self._context.tally.progressed()
        if stretch.lost_reason:
            self._context.tally.dropped(stretch.lost_reason, file.name, stretch.lost_bytes)
        if batch.closes:
            # The cursor stays before a torn tail, so the loss is withdrawn should the rest ever come.
            torn = omission("torn", file.name, batch.torn_bytes) if batch.torn_bytes else None
            self._context.feed.done(file, lost=torn)

    def _index(self, name: str, cursor: Cursor) -> None:
        names = self._names_by_head.get(cursor.head, ())
        if cursor.head and name not in names:
            self._names_by_head[cursor.head] = (name, *names[:_MOST_NAMES_PER_HEAD])

    def _out_of_patience(self, file: WatchedFile, cursor: Cursor) -> bool:
        offset, since = self._stuck.get(file.name, (None, 0))
        waited = offset == cursor.offset and time.monotonic() - since >= PATIENCE_SECONDS
        return waited or self._context.stop.draining

    def _note_stuck(self, file: WatchedFile, cursor: Cursor) -> None:
        if file.name not in self._stuck or self._stuck[file.name][0] != cursor.offset:
            self._stuck[file.name] = (cursor.offset, time.monotonic())

    def _cursor_before_rename(self, file: WatchedFile, read: Read, size: int) -> Cursor:
        """A new name may hold a file that was read under another name in the same folder."""
        for name in self._names_by_head.get(read(0, HEAD_BYTES), ()):
            folder, _, leaf = name.rpartition("/")
            moved = folder == file.folder and not os.path.lexists(file.path.with_name(leaf))
            if moved and continues(read, size, cursor := self._cursors.get(name, Cursor())):
                return cursor
        return Cursor()
