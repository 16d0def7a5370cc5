"""The one loop that every stream of records goes through: read, process, batch, export, commit.

Nothing moves until the destination has acknowledged a batch. Then the files' positions, the processors'
memory and the ledger are saved together. After a failure or a kill, all since then is read again.
"""

import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.entry import Entry
from runtelemetry.agent.pipeline.follower import Finished, Follower, Stored
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.stages import Batch, Chunk, Positions, Processor, Sink, Source
from runtelemetry.backoff import Backoff
from runtelemetry.contract.record import Omission, SinkRecord
from runtelemetry.errors import ConflictError

CONFLICTS_TOLERATED = 5
_AFTER_CONFLICT = Backoff(0.05, 0.5, jitter=1)

Waiting = list[tuple[Entry, WatchedFile]]


class BusyError(Exception):
    """A sink raises this from `batch` to be given nothing more for now. It is no failure."""


@dataclass
class _Load:
    """A batch, and all that its commit will record."""

    batch: Batch
    exported: Positions = field(default_factory=dict)
    moved: dict[int, tuple[Entry, Position]] = field(default_factory=dict)  # The key is the entry's id.
    finished: list[tuple[Entry, Finished]] = field(default_factory=list)
    families: set[str] = field(default_factory=set)
    size: int = 0
    lost: list[Omission] = field(default_factory=list)
    skipped: list[Omission] = field(default_factory=list)

    def count(self, chunk: Chunk) -> None:
        self.families.add(chunk.file.family)
        self.size += chunk.end.offset - chunk.start
        self.lost += chunk.lost
        self.skipped += chunk.skipped


class Runner:
    def __init__(
        self,
        context: Context,
        source: Source,
        sink: Sink,
        processors: Sequence[Processor] = (),
        queue: FileQueue | None = None,
    ) -> None:
        self.queue = queue or context.queue
        self._context, self._sink, self._processors = context, sink, processors
        self._follower = Follower(context, self.queue, source)
        self._failed: set[str] = set()
        # Reading is bound by the interpreter, so partitions that read at once would only multiply the memory.
        self._reading = threading.Lock()
        context.ledger.outstanding.append(lambda: SinkRecord(pending_items=len(self._owed())))

    @property
    def has_work(self) -> bool:
        return bool(self.queue.waiting() or self._owed())

    def flush(self, waiting: Waiting | None = None) -> None:
        partitions: dict[str, tuple[Waiting, list[WatchedFile]]] = defaultdict(lambda: ([], []))
        for entry, file in self.queue.waiting() if waiting is None else waiting:
            partitions[self._sink.partition(file)][0].append((entry, file))
        for file in self._owed():
            partitions[self._sink.partition(file)][1].append(file)

        def rank(partition: str) -> tuple[bool, int]:
            # A failure ends the round, so its partition goes last. Thinning needs the densest curve first.
            return partition in self._failed, -sum(entry.unsent for entry, _ in partitions[partition][0])

        order = sorted(partitions, key=rank)
        if len(order) > 1 and self._sink.partitions_at_once > 1:
            with ThreadPoolExecutor(self._sink.partitions_at_once) as pool:
                list(pool.map(lambda partition: self._run(partition, *partitions[partition]), order))
        else:
            for partition in order:
                self._run(partition, *partitions[partition])

    def _owed(self) -> list[WatchedFile]:
        """The files whose last points are held back. Those are due only once the trainer has ended."""
        processors = self._processors if self._context.stop.draining else ()
        return [file for processor in processors for file in processor.holding()]

    def _run(self, partition: str, waiting: Waiting, owed: list[WatchedFile]) -> None:
        files = [*(file for _, file in waiting), *owed]
        self._failed.add(partition)
        for conflicts in count(1):
            try:
                self._carry(partition, waiting, files if self._context.stop.draining else [])
                break
            except BusyError:
                break
            except ConflictError:  # Another pod wrote first, or an earlier request of ours did.
                if conflicts > CONFLICTS_TOLERATED:
                    raise
                self._context.stop.sleep(_AFTER_CONFLICT.pause(conflicts))
            finally:
                for processor in self._processors:
                    processor.roll_back({file.family for file in files})
        self._failed.discard(partition)

    def _carry(self, partition: str, waiting: Waiting, ended: list[WatchedFile]) -> None:
        load = _Load(self._sink.batch(partition))
        self._follower.blocked -= {file.family for _, file in waiting}

        def room() -> int:
            return load.batch.room()

        def send_and_go_on() -> _Load:
            self._reading.release()
            try:
                self._send(load)
                return _Load(self._sink.batch(partition))
            finally:
                self._reading.acquire()

        try:
            with self._reading:
                for entry, file in waiting:
                    for step in self._follower.follow(entry, file, self._sink.stored, room):
                        self._context.working()
                        if step:
                            self._take(load, entry, step)
                        if not step or room() <= 0:
                            load = send_and_go_on()
                for file in ended:
                    self._release(load, file)
            self._send(load)
        finally:
            load.batch.close()

    def _take(self, load: _Load, entry: Entry, step: Chunk | Stored | Finished) -> None:
        if isinstance(step, Finished):
            load.finished.append((entry, step))
            return
        # What the destination holds already is processed all the same, for its losses and for the thinning.
        chunk = step.chunk if isinstance(step, Stored) else step
        chunk.in_doubt = isinstance(step, Stored) and step.position.holding
        for processor in self._processors:
            chunk = processor.process(chunk)
        load.count(chunk)
        load.moved[id(entry)] = entry, chunk.end
        if isinstance(step, Stored):
            self._sink.skim(chunk)
            if chunk.end.offset == step.position.offset:
                self._assume_released(load, chunk.file, step.position)
        else:
            load.batch.add(chunk)
            load.exported[chunk.file.name, chunk.end.head] = chunk.end

    def _release(self, load: _Load, file: WatchedFile) -> None:
        entry = self.queue.entry(file.name) if self._processors else None
        position = entry.position if entry else Position()
        for stored in self._sink.stored(file, position.head) if position.offset else ():
            if stored[0] == file.name and stored[1].offset == position.offset:
                self._assume_released(load, file, stored[1])
        for processor in self._processors:
            if chunk := processor.release(file):
                load.count(chunk)
                load.batch.add(chunk)
                if position.offset:
                    load.exported.setdefault((file.name, position.head), position)

    def _assume_released(self, load: _Load, file: WatchedFile, stored: Position) -> None:
        """Whoever brought the destination to a position may have sent the last points before it too."""
        for processor in () if stored.holding else self._processors:
            if chunk := processor.release(file, before=stored.offset):
                load.count(chunk)

    def _send(self, load: _Load) -> None:
        held = {name for processor in self._processors for name in processor.held_names(load.families)}
        positions = {key: replace(at, holding=key[0] in held) for key, at in load.exported.items()}
        receipt = load.batch.export(positions)
        load.batch.close()
        lost, skipped = load.lost + receipt.lost, load.skipped + receipt.skipped
        delivered = load.size - receipt.queued_bytes - sum(each.bytes for each in (*lost, *skipped))
        ledger, state = self._context.ledger, self._context.state
        with state.lock:
            for entry, position in load.moved.values():
                self.queue.advance(entry, position, receipt.stored_at)
                self._follower.remember(entry)
            for entry, ending in load.finished:
                self.queue.done(entry, ending.file, ending.loss)
            for processor in self._processors:
                processor.commit(load.families)
            ledger.book(delivered=delivered, lost=lost, skipped=skipped)
            if receipt.items:
                ledger.sent(receipt.items, receipt.size, receipt.last_step)
            state.save(receipt.enqueue)
