"""Finds where to go on in a file, whatever was done to it meanwhile, and has a source read on from there."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from runtelemetry.agent.discovery.files import Content, WatchedFile, family_of
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.entry import Entry
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.position import START, Position, checksum_of, continues
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.stages import Chunk, Reading, Source
from runtelemetry.contract.reasons import Reason

PATIENCE_SECONDS = 60  # A hole or a torn record gets this long. NFS writes dirty pages back within 30 s.
_ALWAYS_CHECKED_BYTES = 2**20  # A larger file is read through only when it is first met, or was replaced.
_MOST_ALIKE = 8  # Files begin alike only if they are copies, or their writer's clock is coarse.

Candidates = Iterable[tuple[str, Position]]


class Stored(NamedTuple):
    """Records that the destination holds already, since it has come as far as `position`."""

    chunk: Chunk
    position: Position


class Finished(NamedTuple):
    file: WatchedFile
    loss: Reason | None


class _Stuck(NamedTuple):
    offset: int
    size: int  # How large the file was when reading first stopped there.
    since: float


class Follower:
    def __init__(self, context: Context, queue: FileQueue, source: Source) -> None:
        self._context, self._queue, self._source = context, queue, source
        # These families wait at a hole, and their later files must not overtake.
        self.blocked: set[str] = set()
        self._stuck: dict[str, _Stuck] = {}
        self._checked: dict[str, int] = {}  # The inode that each large file had when it was read through.
        self._alike: dict[tuple[str, bytes], dict[str, Position]] = {}  # The key is a family and a head.
        self._last_read: dict[tuple[str, bytes], Candidates] = {}  # These are not committed yet.
        self._indexed, self._most_indexed = -1, 0

    def follow(
        self,
        entry: Entry,
        file: WatchedFile,
        stored: Callable[[WatchedFile, bytes], Candidates],
        room: Callable[[], int],
    ) -> Iterator[Chunk | Stored | Finished | None]:
        """All that is new. It ends with `Finished`, unless the file's end must be waited for.

        None asks for the batch to be committed first, since this file is a copy of one that is in it.
        """
        if file.family in self.blocked or (opened := self._queue.open(entry, file)) is None:
            return
        file, content = opened
        with content:
            if self._furthest(
                self._last_read.get((file.family, content.head), ()), file, content, entry.position
            ):
                yield None
            if (position := self._own_position(entry, file, content)) is None:
                self._context.ledger.note(
                    f"{file.name} was cut short. Only records with later times will follow."
                )
                yield Finished(file, Reason.TRUNCATED if entry.unsent else None)
                return
            settled = self._settled_bytes(entry, position, content)
            known = [] if entry.resending else [*stored(file, content.head), *self._inherited(file)]
            if further := self._furthest(known, file, content, position):
                for chunk in self._replay(
                    Reading(file, content, position, further.offset, sys.maxsize, room), further
                ):
                    position = chunk.end
                    yield Stored(chunk, further)
            elif not settled and self._is_being_copied(known, file, content, position):
                self._wait_at(entry, position, content)
                return
            for chunk in self._source.read(Reading(file, content, position, content.size, settled, room)):
                position = chunk.end
                yield chunk
            if position.offset >= settled and self._source.stands_at_hole(content, position):
                self.blocked.add(file.family)
        if position.offset > entry.position.offset:
            self._last_read[file.family, position.head] = [(file.name, position)]
        if settled <= position.offset < content.size:
            self._wait_at(entry, position, content)
            return
        self._stuck.pop(entry.key, None)
        # The position stays before a torn or missing end, so the loss is withdrawn should the rest ever come.
        torn, cut = position.offset < content.size, position.offset < entry.size
        yield Finished(file, Reason.TORN if torn else Reason.TRUNCATED if cut else None)

    def remember(self, entry: Entry) -> None:
        """Note a committed position, so that a copy of its file is known for one."""
        key = family_of(entry.name, entry.kind), entry.position.head
        self._last_read.pop(key, None)
        if entry.position.offset:
            alike = self._alike.setdefault(key, {})
            alike.pop(entry.name, None)
            alike[entry.name] = entry.position
            if len(alike) > _MOST_ALIKE:
                del alike[next(iter(alike))]

    def _own_position(self, entry: Entry, file: WatchedFile, content: Content) -> Position | None:
        position: Position | None = entry.position
        # A file with no inode is in a bucket, where reading it through would cost as much as sending it.
        thorough = bool(file.inode) and self._checked.get(entry.key) != file.inode
        if not continues(content, entry.position):
            position = self._source.resume(content, entry.position)
        elif not continues(content, entry.position, thorough):
            position = START
        if position is None:
            return None
        if position is not entry.position:
            unsent = (
                [omission(Reason.TRUNCATED, file.name, entry.unsent)]
                if entry.unsent and entry.size > content.size
                else []
            )
            self._context.ledger.book(written=sum(each.bytes for each in unsent), lost=unsent)
        position = self._furthest(self._copies(file, content), file, content, position) or position
        if position is not entry.position:
            self._queue.relocate(entry, position, content.size)
        if content.size > _ALWAYS_CHECKED_BYTES:
            self._checked[entry.key] = file.inode
        return position

    def _copies(self, file: WatchedFile, content: Content) -> Candidates:
        with self._context.state.lock:
            # Building the index afresh is what drops the files that are gone.
            if self._indexed != self._queue.resets or len(self._alike) > self._most_indexed:
                self._alike, self._checked, self._indexed = {}, {}, self._queue.resets
                for entry in self._queue.entries():
                    self.remember(entry)
                self._most_indexed = 2 * len(self._alike) + 1000
            return list(self._alike.get((file.family, content.head), {}).items())

    def _inherited(self, file: WatchedFile) -> Candidates:
        position = self._queue.inherited.get(file.name)
        return [(file.name, position)] if position else []

    def _furthest(
        self, known: Candidates, file: WatchedFile, content: Content, own: Position
    ) -> Position | None:
        """The last of some positions up to which this file holds the very same bytes."""
        for name, position in sorted(known, key=lambda each: -each[1].offset):
            fits = position.offset > own.offset and continues(content, position, thorough=True)
            # Without a checksum, another file's position proves nothing, unless that file was renamed.
            other = self._queue.find(name) if position.checksum is None and name != file.name else None
            if fits and (other is None or _begin_alike(other, content, position.offset)):
                return position
        return None

    def _is_being_copied(self, known: Candidates, file: WatchedFile, content: Content, own: Position) -> bool:
        """Whether the file holds only part of what was stored from it, as when it is copied anew."""
        further = (at for name, at in known if name == file.name and at.offset > own.offset)
        return any(self._source.resume(content, position) is None for position in further)

    def _replay(self, reading: Reading, further: Position) -> Iterator[Chunk]:
        reached = reading.start.offset
        for chunk in self._source.read(reading._replace(room=lambda: sys.maxsize)):
            reached = chunk.end.offset
            yield chunk
        if reached < further.offset:
            lost = omission(Reason.DAMAGED, reading.file.name, further.offset - reached)
            yield Chunk(reading.file, reached, further, data=b"", lost=(lost,))

    def _settled_bytes(self, entry: Entry, position: Position, content: Content) -> int:
        if self._context.stop.draining or entry.gone_at:
            return content.size
        stuck = self._stuck.get(entry.key)
        waited = (
            stuck
            and stuck.offset == position.offset
            and self._context.clock.now() - stuck.since >= PATIENCE_SECONDS
        )
        return stuck.size if stuck and waited and self._source.waits_for_holes else 0

    def _wait_at(self, entry: Entry, position: Position, content: Content) -> None:
        if entry.key not in self._stuck or self._stuck[entry.key].offset != position.offset:
            self._stuck[entry.key] = _Stuck(position.offset, content.size, self._context.clock.now())


def _begin_alike(file: WatchedFile, content: Content, size: int) -> bool:
    with suppress(OSError), file.open()[1] as original:
        return checksum_of(original, 0, size) == checksum_of(content, 0, size)
    return False
