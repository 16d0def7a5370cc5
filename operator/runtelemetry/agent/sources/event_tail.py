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


class _Stuck(NamedTuple):
    offset: int
    size: int  # of the file, at that time
    since: float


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
        self._stuck: dict[str, _Stuck] = {}

    @property
    def cursors(self) -> dict[str, Cursor]:
        """By `WatchedFile.name`."""
        return self._cursors

    @cursors.setter
    def cursors(self, cursors: dict[str, Cursor]) -> None:
        self._cursors = cursors
        self._names_by_head: dict[tuple[str, bytes], tuple[str, ...]] = {}  # by folder too
        for name, cursor in sorted(cursors.items(), key=lambda item: item[1].offset):
            self._index(name, cursor)

    def batches(self, file: WatchedFile) -> Iterator[Batch]:
        stream = self._context.feed.open(file)
        if stream is None:
            return
        with stream:
            size = os.fstat(stream.fileno()).st_size

            def read(offset: int, length: int) -> bytes:
                return os.pread(stream.fileno(), length, offset)

            cursor = self._starting_point(file, read, size)
            settled = self._settled_bytes(file, cursor, size)
            for stretch in stretches(read, size, cursor, skip_damage=settled > 0):
                if stretch.lost_reason == "damaged" and stretch.cursor.offset - stretch.lost_bytes >= settled:
                    break
                cursor = stretch.cursor
                yield Batch(file, stretch)
        if settled <= cursor.offset < size:
            self._note_stuck(file, cursor, size)
            return
        if size < cursor.offset:
            self._context.tally.note(f"{file.name} was cut short. Only records with later times will follow.")
        self._stuck.pop(file.name, None)
        yield Batch(file, Stretch(cursor, [], b""), closes=True, torn_bytes=max(0, size - cursor.offset))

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
        key = (name.rpartition("/")[0], cursor.head)
        names = self._names_by_head.get(key, ())
        if cursor.head and name not in names:
            self._names_by_head[key] = (name, *names[:_MOST_NAMES_PER_HEAD])

    def _starting_point(self, file: WatchedFile, read: Read, size: int) -> Cursor:
        feed = self._context.feed
        cursor = self._furthest_cursor(file, read, size)
        if cursor.offset < feed.inherited(file) <= size:
            cursor = cursor_at(read, feed.inherited(file))
        if continues(read, size, cursor):
            feed.advance(file, cursor.offset)
        return cursor

    def _settled_bytes(self, file: WatchedFile, cursor: Cursor, size: int) -> int:
        """How much of the file has had its time, so that what is wrong there will stay wrong."""
        if self._context.stop.draining:
            return size
        stuck = self._stuck.get(file.name)
        waited = (
            stuck and stuck.offset == cursor.offset and time.monotonic() - stuck.since >= PATIENCE_SECONDS
        )
        return stuck.size if stuck and waited else 0

    def _note_stuck(self, file: WatchedFile, cursor: Cursor, size: int) -> None:
        if file.name not in self._stuck or self._stuck[file.name].offset != cursor.offset:
            self._stuck[file.name] = _Stuck(cursor.offset, size, time.monotonic())

    def _furthest_cursor(self, file: WatchedFile, read: Read, size: int) -> Cursor:
        """The same records may have been read under other names: the file was renamed, or is a copy."""
        names = self._names_by_head.get((file.folder, read(0, HEAD_BYTES)), ())
        cursors = (self._cursors[name] for name in names if name in self._cursors)
        matching = [cursor for cursor in cursors if continues(read, size, cursor)]
        own = self._cursors.get(file.name, Cursor())
        if own.head == read(0, len(own.head)):
            matching.append(own)
        return max(matching, key=lambda cursor: cursor.offset, default=own)
