"""Stands between the scan and the feeds, so that on a shared volume all sinks agree on whose a file is.

The first pod to create a file's claim in the store sends that file. A claim names a rank, so it passes to
the pod's replacement. A pod that stops releases its growing files with how far it got, and whoever then
sees them grow creates the claim's next generation and carries on from there.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec
from google_crc32c import value as crc32c
from msgspec.structs import replace

from runtelemetry.agent.context import Context
from runtelemetry.agent.omissions import MAX_EXAMPLES, printable
from runtelemetry.agent.ownership import Hint, Ownership
from runtelemetry.agent.redaction import describe
from runtelemetry.agent.sources.feed import Feed
from runtelemetry.agent.sources.files import WatchedFile
from runtelemetry.agent.sources.mounts import mount_of
from runtelemetry.contract.record import LEFT_TO_ANOTHER_POD, Omission, SinkRecord
from runtelemetry.contract.settings import Storage
from runtelemetry.errors import ConflictError, DeniedError, ServiceError, UnsupportedError
from runtelemetry.stores import Store, layout, pod_store

RECHECK_SECONDS = 60  # whether another pod has released a file that still grows
MOST_RELEASED = 32  # the files that changed last; any others stay with the rank
_ANCHOR_BYTES = 64
_NO_CLAIMS = "Claims cannot be made or read in this store, so files on a shared volume are divided by name."


class Reached(msgspec.Struct, frozen=True):
    offset: int
    checksum: int  # of the bytes just before it, since the file may have been replaced


class Claim(msgspec.Struct, frozen=True):
    rank: int | str
    sent: dict[str, Reached] = {}  # by sink
    released: bool = False


class _Held(NamedTuple):
    file: WatchedFile
    key: str = ""  # empty until the claim is in the store


class _Left(NamedTuple):
    file: WatchedFile
    recheck_at: float | None = None
    grew: bool = False


class Claims:
    """The scan's listener, and a sink whose feed holds the files that are not yet settled."""

    def __init__(self, context: Context, feeds: Mapping[str, Feed], wake_sinks: Callable[[], None]) -> None:
        self.context = context
        self._feeds, self._wake_sinks = feeds, wake_sinks
        self._settings = settings = context.settings
        self._ownership = Ownership(settings.identity, socket.gethostname())
        self._mounts = {path: mount_of(path) for path in settings.shared_paths}
        self._lock = threading.RLock()
        self._held: dict[str, _Held] = {}
        self._left: dict[str, _Left] = {}
        self._first_seen: dict[str, float] = {}
        self._flushed = False  # and so the first scan is over

    def offer(self, file: WatchedFile) -> None:
        if file.root.path not in self._mounts:
            self._pass_on(file)
        elif any(feed.takes(file) for feed in self._feeds.values()):
            with self._lock:
                self._sort(file)

    def withdraw(self, file: WatchedFile, renamed: bool = False) -> None:
        with self._lock:
            self.context.feed.withdraw(file, renamed or file.name in self._held)
            for known in (self._held, self._left, self._first_seen):
                known.pop(file.name, None)
            for feed in self._feeds.values():
                feed.withdraw(file, renamed)

    def flush(self) -> None:
        feed, storage = self.context.feed, self._settings.storage
        self._flushed = True
        self._queue_rechecks()
        due = sorted(filter(self._is_due, feed.changed()), key=lambda file: file.kind != "events")
        try:
            while due and storage:
                self.context.stop.check()
                self._settle(storage, due[0])
                feed.done(due.pop(0))
                self.context.tally.progressed()
                self._wake_sinks()
        except ServiceError:
            # The other sinks must not wait for the store. The claims follow when it is back.
            for file in due:
                if file.name not in self._held and self._takes_without_claim(file):
                    self._take(self._latest(file))
            self._wake_sinks()
            raise

    def release(self) -> None:
        """For when the sinks have stopped."""
        with self._lock:
            claimed = [held for held in self._held.values() if held.key]
        claimed.sort(key=lambda held: held.file.modified_ns, reverse=True)
        for file, key in claimed[:MOST_RELEASED]:
            offsets = {name: feed.acknowledged(file) for name, feed in self._feeds.items()}
            try:
                sent = {name: Reached(at, _checksum(file, at)) for name, at in offsets.items() if at}
                self._store.put(key, msgspec.json.encode(Claim(self._settings.identity.rank, sent, True)))
                if file.path.stat().st_size > file.size:
                    self.context.tally.note(
                        f"{file.name} was still growing when this pod stopped. The rest is left to any pod "
                        "that outlives it."
                    )
            except (OSError, ServiceError) as error:
                self.context.tally.note(f"{file.name} could not be handed to other pods: {describe(error)}")

    def added_to(self, record: SinkRecord) -> SinkRecord:
        with self._lock:
            files = [left.file for left in self._left.values()]
        if not files:
            return record
        examples = tuple(printable(file.name) for file in files[:MAX_EXAMPLES])
        left = Omission(LEFT_TO_ANOTHER_POD, len(files), sum(file.size for file in files), examples)
        return replace(record, skipped=(*record.skipped, left))

    def _sort(self, file: WatchedFile) -> None:
        hint, name = self._ownership.hint(file), file.name
        if file.kind != "artifact" and name in self._held:
            self._take(file, self._held[name].key)
        elif file.kind != "artifact" and name in self._left:
            self._left[name] = self._left[name]._replace(file=file, grew=True)
        elif hint is Hint.SIBLINGS:
            self._left[name] = _Left(file)
        elif not self._settings.storage or (hint is Hint.MINE and file.kind == "artifact"):
            self._decide_without_claim(file)
        else:
            # Each version of an artifact is claimed afresh.
            self._held.pop(name, None)
            self._first_seen.setdefault(name, time.monotonic())
            self.context.feed.offer(file)
            # An earlier attempt may have sent part of a file that was there at the start: see its claim.
            if hint is Hint.MINE and self._flushed:
                self._take(file)

    def _queue_rechecks(self) -> None:
        now = time.monotonic()
        with self._lock:
            for name, (file, recheck_at, grew) in list(self._left.items()):
                if grew and recheck_at is not None and (now >= recheck_at or self.context.stop.draining):
                    del self._left[name]
                    self.context.feed.offer(file)

    def _is_due(self, file: WatchedFile) -> bool:
        if self.context.stop.draining:
            return True
        scan = self._settings.flush_seconds
        wait = 2 * scan + 5 if self._ownership.hint(file) is Hint.LAST_RESORT else 0
        if file.kind == "artifact":
            return self.context.feed.quiet_seconds(file) >= wait + scan / 2
        return time.monotonic() - self._first_seen.get(file.name, 0) >= wait

    def _settle(self, storage: Storage, file: WatchedFile) -> None:
        rank = self._settings.identity.rank
        stem = layout.staging(storage, self._settings.identity).claim(self._digest(file))
        claim = Claim(rank)
        for generation in count():
            key = f"{stem}.{generation}"
            try:
                self._store.put(key, msgspec.json.encode(claim), create_only=True)
                break
            except ConflictError:
                standing = self._read(key)
            except UnsupportedError:
                standing = None
            if standing is None:
                self.context.tally.note(_NO_CLAIMS)
                self._decide_without_claim(self._latest(file))
                return
            if not standing.released:
                claim = standing
                break
            claim = Claim(rank, standing.sent)
        self._abide_by(claim, file, key)

    def _abide_by(self, claim: Claim, file: WatchedFile, key: str) -> None:
        mine = claim.rank == self._settings.identity.rank
        for name, reached in claim.sent.items() if mine else ():
            if name in self._feeds and _checksum(file, reached.offset) == reached.checksum:
                self._feeds[name].inherit(file, reached.offset)
        with self._lock:
            if file.name not in self._first_seen:
                return  # it was deleted meanwhile
            latest = self._latest(file)
            if mine:
                self._take(latest, key if file.kind != "artifact" else "")
            elif file.name in self._held:
                self.context.tally.note(
                    f"Rank {claim.rank} sends {file.name} too: the store was unreachable."
                )
            else:
                self._left[file.name] = _Left(latest, time.monotonic() + RECHECK_SECONDS, latest != file)
            if file.kind != "artifact":
                self.context.feed.done(latest)

    def _read(self, key: str) -> Claim | None:
        try:
            return msgspec.json.decode(self._store.get(key), type=Claim)
        except (DeniedError, msgspec.DecodeError):
            return None

    def _decide_without_claim(self, file: WatchedFile) -> None:
        with self._lock:
            if self._takes_without_claim(file):
                self._take(file)
            else:
                self._left[file.name] = _Left(file)

    def _takes_without_claim(self, file: WatchedFile) -> bool:
        return self._ownership.takes_without_claim(file, self._mounts[file.root.path].local)

    def _latest(self, file: WatchedFile) -> WatchedFile:
        """The scan goes on during a request. A newer version of an artifact needs its own claim."""
        if file.kind == "artifact":
            return file
        held = self._held.get(file.name)
        return held.file if held else self.context.feed.latest(file)

    def _take(self, file: WatchedFile, key: str = "") -> None:
        with self._lock:
            earlier = self._held.get(file.name)
            self._held[file.name] = _Held(file, key)
            self._left.pop(file.name, None)
            if earlier is None or earlier.file != file:
                self._pass_on(file)

    def _pass_on(self, file: WatchedFile) -> None:
        for feed in self._feeds.values():
            feed.offer(file)

    def _digest(self, file: WatchedFile) -> str:
        """Equal for two pods of a run only if they see the same file: a name alone may be on two volumes."""
        identity, mount = self._settings.identity, self._mounts[file.root.path]
        volume = (mount.place, _boot_id() if mount.local else "")
        version = (file.size, file.modified_ns) if file.kind == "artifact" else ()
        return layout.digest(repr((identity.namespace, identity.run_name, volume, file.relative, version)))

    @cached_property
    def _store(self) -> Store:
        assert self._settings.storage  # without it, no file waits for a claim
        return pod_store(self._settings.storage, self._settings.identity)


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def _checksum(file: WatchedFile, offset: int) -> int:
    """-1, which no checksum equals, if the file cannot be read: the sinks will account for that."""
    start = max(0, offset - _ANCHOR_BYTES)
    try:
        with file.open() as stream:
            return int(crc32c(os.pread(stream.fileno(), offset - start, start)))
    except OSError:
        return -1
