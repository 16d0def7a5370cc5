"""A sink that passes records through unchanged, into one stream for each partition."""

import io
import secrets
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from posixpath import join
from typing import IO

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.pipeline.stages import Batch, Chunk, Positions, Receipt, Sink
from runtelemetry.agent.sinks.audit import Audit
from runtelemetry.agent.sinks.bucket.bookmark import pack, unpack
from runtelemetry.agent.sinks.bucket.stream import Stream, Write
from runtelemetry.agent.sinks.bucket.write_only import WriteOnlyStream
from runtelemetry.agent.sources.events import highest_step
from runtelemetry.agent.sources.records import frame
from runtelemetry.errors import ConflictError, DeniedError
from runtelemetry.stores import layout
from runtelemetry.stores.growing import STOPPED_GROWING_SECONDS, Appender

MAY_READ = "may-read"
# A small write spends its time waiting for replies, and a large one takes memory and disk.
LARGE_AT_ONCE, SMALL_AT_ONCE, _SMALL_BYTES = 4, 32, 64 * 1024
WRITE_ONLY = (
    "These credentials can write but not list and read, so each flush makes a new object, "
    "and a replacement pod on the same volume sends its files again."
)


class BucketSink(Sink):
    def __init__(self, context: Context, folder: str, keys: Callable[[str], layout.Numbered]) -> None:
        """`keys` names a partition's objects, which all lie below `folder`."""
        assert context.settings.storage
        self.context, self._keys, storage = context, keys, context.settings.storage
        self.has_disk = True
        self._staging = layout.staging(storage, context.settings.identity)
        self._audit = Audit(context, folder)
        self._streams: dict[str, Stream] = {}
        self._loaded: set[str] = set()
        self._in_doubt: dict[str, tuple[str, Receipt]] = {}
        # This is settled once and saved, since a stream that changed its kind would lose its place.
        self._may_read = context.state.table(MAY_READ, bool)
        # Getting past thinned or damaged records is worth no request, so it goes with the next write.
        self._unwritten = context.state.table(f"{context.queue.name}/unwritten", bytes)
        context.ledger.locate(join(layout.store_url(storage, context.settings.identity), folder))

    @cached_property
    def _appender(self) -> Appender:
        return Appender(self.context.store(), self.context.clock.now)

    def carry(self) -> None:
        """Have a runner send what waits."""
        raise NotImplementedError

    def flush(self) -> float | None:
        self._audit.if_owed()
        self.partitions_at_once = self._width()
        try:
            self.carry()
        except _ErasedError:
            self._loaded.clear()
            return 0
        if self._streams:
            for note in self.context.store().notes():
                self.context.ledger.note(note)
            self._appender.tidy(0 if self.context.stop.draining else STOPPED_GROWING_SECONDS)
        if self._audit.at_end():
            self._loaded.clear()
            return 0
        return None

    def partition(self, file: WatchedFile) -> str:
        return file.family

    def batch(self, partition: str) -> Batch:
        self.stream(partition)
        return RawBatch(self, partition, self.context.limits.write_bytes, self.context.limits.in_memory_bytes)

    def stored(self, file: WatchedFile, head: bytes) -> Iterable[tuple[str, Position]]:
        return self.stream(file.family).stored(file.name, head)

    def stream(self, partition: str) -> Stream:
        """A partition's stream, in step with the store."""
        if partition not in self._streams:
            self._streams[partition] = self._new_stream(self._keys(partition))
        stream = self._streams[partition]
        if partition not in self._loaded:
            last_id = stream.load()
            write_id, receipt = self._in_doubt.pop(partition, ("", None))
            if receipt and write_id == last_id:
                self.context.ledger.sent(receipt.items, receipt.size, receipt.last_step)
            self._loaded.add(partition)
            if stream.erased:
                self._unwritten.delete(partition)
                self._audit.owed = True
                raise _ErasedError
        return stream

    def write(self, partition: str, data: IO[bytes], receipt: Receipt, moved: Positions, last: bool) -> None:
        stream, write_id = self.stream(partition), secrets.token_hex(6)
        earlier = unpack(self._unwritten.get(partition) or b"").items()
        moved = {key: at for key, at in earlier if stream.reached(*key) < at.offset} | moved
        if receipt.size:
            self._loaded.remove(partition)
            self._in_doubt[partition] = write_id, receipt
            stream.write(Write(write_id, data, receipt.size, moved, last))
            del self._in_doubt[partition]
            self._loaded.add(partition)
            self._unwritten.delete(partition)
        elif moved:
            self._unwritten.put(partition, pack(moved))
        receipt.stored_at = stream.last_key

    def _width(self) -> int:
        unsent: Counter[str] = Counter()
        for entry, file in self.context.queue.waiting():
            unsent[self.partition(file)] += entry.unsent
        many_small = sum(size > _SMALL_BYTES for size in unsent.values()) <= LARGE_AT_ONCE < len(unsent)
        # Where an append may send the whole object again, even a small one takes memory.
        return SMALL_AT_ONCE if many_small and not self.context.store().keeps_overwritten() else LARGE_AT_ONCE

    def _new_stream(self, keys: layout.Numbered) -> Stream:
        if (may_read := self._may_read.get()) is None:
            self._may_read.put("", may_read := self._can_read(keys))
        if not may_read:
            self.context.ledger.note(WRITE_ONLY)
        kind = Stream if may_read else WriteOnlyStream
        return kind(
            self.context, self.context.store(), self._appender, keys, self._staging.offsets(keys.folder)
        )

    def _can_read(self, keys: layout.Numbered) -> bool:
        """Credentials that allow nothing yet are not write-only: a write must work between two refusals."""
        if self._reads(keys):
            return True
        with suppress(ConflictError):
            self.context.store().put(self._staging.probe, b"", create_only=True)
        return self._reads(keys)

    def _reads(self, keys: layout.Numbered) -> bool:
        try:
            next(self.context.store().list(keys.prefix), None)
            self.context.store().head(keys.key(0))
        except DeniedError:
            return False
        return True


class _ErasedError(Exception):
    """Nothing more is written until the audit has found what must be sent again."""


class RawBatch(Batch):
    def __init__(self, sink: BucketSink, partition: str, most_bytes: int, in_memory_bytes: int) -> None:
        self._sink, self._partition, self._receipt = sink, partition, Receipt()
        self._most_bytes = most_bytes if sink.has_disk else in_memory_bytes
        self._spool: IO[bytes] = io.BytesIO()
        if sink.has_disk and most_bytes > in_memory_bytes:
            self._spool = tempfile.SpooledTemporaryFile(in_memory_bytes, dir=str(sink.context.state.folder))  # noqa: SIM115

    def add(self, chunk: Chunk) -> None:
        data, receipt = (
            b"".join(map(frame, chunk.records)) if chunk.data is None else chunk.data,
            self._receipt,
        )
        try:
            self._spool.write(data)
            self._spool.flush()
        except OSError:
            self._sink.has_disk = False  # A full disk is when the data most needs to leave.
            raise
        receipt.items += len(chunk.records)
        receipt.size += len(data)
        if chunk.file.kind == "events" and (step := highest_step(chunk.records)) is not None:
            receipt.last_step = max(step, receipt.last_step or 0)

    def room(self) -> int:
        return sys.maxsize if self._receipt.size < self._most_bytes else 0

    def export(self, positions: Positions) -> Receipt:
        self._sink.write(self._partition, self._spool, self._receipt, positions, last=not self.room())
        return self._receipt

    def close(self) -> None:
        with suppress(OSError):
            self._spool.close()
