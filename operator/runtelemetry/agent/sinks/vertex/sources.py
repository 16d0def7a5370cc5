"""Where events and profiles come from: the watched paths, and the bucket in `vertex.source`."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple

from runtelemetry.agent.context import Context
from runtelemetry.agent.sinks.vertex.profiles import ProfileFile, is_profile
from runtelemetry.agent.sources.event_reader import Cursor, Stretch, stretches
from runtelemetry.agent.sources.event_tail import Batch, EventTail
from runtelemetry.agent.sources.files import WatchedFile, kind_of
from runtelemetry.errors import MissingError
from runtelemetry.stores import Store, Stored

PROFILE_QUIET_SECONDS = 5
_READ_AHEAD_BYTES = 4 * 1024 * 1024


class Piece(NamedTuple):
    folder: str
    stretch: Stretch
    commit: Callable[[Stretch], None]  # takes the stretch, or the part of it that has been sent


def without_data(stretch: Stretch) -> Stretch:
    """For a commit that waits: a thinned request can stand for gigabytes of records."""
    return stretch._replace(payloads=[], data=b"")


class WatchedSource:
    def __init__(self, context: Context, cursors: dict[str, Cursor]) -> None:
        self._context = context
        self._tail = EventTail(context, cursors)
        self._seen: dict[str, WatchedFile] = {}
        self._changed: list[WatchedFile] = []

    def look(self) -> bool:
        """Whether there is anything new."""
        self._changed = self._context.feed.changed()
        self._seen.update((file.name, file) for file in self._changed)
        return bool(self._changed)

    def unread_bytes(self) -> int:
        cursors = self._tail.cursors
        events = [file for file in self._changed if file.kind == "events"]
        return sum(max(0, file.size - cursors.get(file.name, Cursor()).offset) for file in events)

    def pieces(self) -> Iterator[Piece]:
        for file in self._changed:
            if file.kind == "events":
                for batch in self._tail.batches(file):
                    commit = partial(self._commit, batch._replace(stretch=without_data(batch.stretch)))
                    yield Piece(file.folder, batch.stretch, commit)

    def profiles(self) -> Iterator[ProfileFile]:
        feed = self._context.feed
        for file in self._changed:
            if file.kind == "events":
                continue
            if not is_profile(file.name):
                feed.done(file)
            elif self._context.stop.draining or feed.quiet_seconds(file) >= PROFILE_QUIET_SECONDS:
                version = f"{file.size}:{file.modified_ns}"
                yield ProfileFile(file.name, version, partial(self._upload, file), partial(feed.done, file))

    def start_over(self) -> None:
        feed = self._context.feed
        self._tail.cursors.clear()
        waiting = {file.name for file in feed.changed()}
        for name, file in self._seen.items():
            feed.advance(file, 0)
            if name not in waiting and file.path.exists():
                feed.offer(file)

    def _commit(self, batch: Batch, stretch: Stretch) -> None:
        self._tail.commit(batch._replace(stretch=stretch))

    def _upload(self, file: WatchedFile, store: Store, key: str) -> bool:
        if (stream := self._context.feed.open(file)) is None:
            return False
        with stream:
            _upload(self._context, store, key, stream, os.fstat(stream.fileno()).st_size)
        return True


class BucketSource:
    """An object may be replaced by a longer copy of itself at each flush; only its new end is read."""

    def __init__(self, context: Context, cursors: dict[str, Cursor], store: Store) -> None:
        self._context, self._cursors, self._store = context, cursors, store
        self._finished: dict[str, str] = {}  # tags, by key
        self._changed: dict[str, Stored] = {}

    def look(self) -> bool:
        self._changed = {
            each.key: each
            for each in self._store.list()
            if (kind_of(each.key) == "events" or is_profile(each.key))
            and self._finished.get(each.key) != each.tag
        }
        self._report_pending()
        return bool(self._changed)

    def unread_bytes(self) -> int:
        return sum(self._unread(each) for each in self._changed.values() if kind_of(each.key) == "events")

    def pieces(self) -> Iterator[Piece]:
        for each in [each for each in self._changed.values() if kind_of(each.key) == "events"]:
            folder, cursor = each.key.rpartition("/")[0], self._cursors.get(each.key, Cursor())
            with suppress(MissingError):  # it is gone from the next listing too
                for stretch in stretches(partial(self._read, each.key), each.size, cursor, skip_damage=True):
                    cursor = stretch.cursor
                    yield Piece(folder, stretch, partial(self._commit, each))
                yield Piece(folder, Stretch(cursor, [], b""), partial(self._close, each))

    def profiles(self) -> Iterator[ProfileFile]:
        for each in [each for each in self._changed.values() if kind_of(each.key) != "events"]:
            yield ProfileFile(each.key, each.tag, partial(self._copy, each), partial(self._finish, each))

    def start_over(self) -> None:
        self._cursors.clear()
        self._finished.clear()

    def _read(self, key: str, offset: int, length: int) -> bytes:
        return self._store.get(key, offset, offset + length)

    def _commit(self, stored: Stored, stretch: Stretch) -> None:
        self._cursors[stored.key] = stretch.cursor
        if stretch.lost_reason:
            self._context.tally.dropped(stretch.lost_reason, stored.key, stretch.lost_bytes)

    def _close(self, stored: Stored, _: Stretch) -> None:
        """A torn end stays pending: the next copy of the object may complete it."""
        if (torn := self._unread(stored)) and self._context.stop.draining:
            self._context.tally.dropped("torn", stored.key, torn)
        if not torn or self._context.stop.draining:
            self._finish(stored)

    def _finish(self, stored: Stored) -> None:
        self._finished[stored.key] = stored.tag
        self._changed.pop(stored.key, None)
        self._report_pending()

    def _unread(self, stored: Stored) -> int:
        return max(0, stored.size - self._cursors.get(stored.key, Cursor()).offset)

    def _report_pending(self) -> None:
        size = sum(map(self._unread, self._changed.values()))
        self._context.tally.pending(len(self._changed), size, self._changed)

    def _copy(self, stored: Stored, store: Store, key: str) -> bool:
        raw = _RangedFile(partial(self._read, stored.key), stored.size)
        try:
            _upload(self._context, store, key, io.BufferedReader(raw, _READ_AHEAD_BYTES), stored.size)
        except MissingError:
            if self._store.head(stored.key):
                raise  # it is the destination that is missing
            self._context.tally.dropped("vanished", stored.key, stored.size)
            return False
        return True


class _RangedFile(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        data = self._read(self._position, length) if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _upload(context: Context, store: Store, key: str, file: IO[bytes], size: int) -> None:
    def check() -> None:
        context.stop.check()
        context.tally.progressed()

    store.upload(key, file, size, check=check)
