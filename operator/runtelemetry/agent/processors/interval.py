"""`logInterval`, for any kind of point.

A point is kept once its series has advanced by the interval since the last one kept: `step % n` would keep
nothing from a trainer that logs steps 1, 11, 21. Also kept are a series' first point, its last, those on both
sides of a step that goes back, and each turn to or from a non-finite value.
"""

import math
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
from google_crc32c import value as crc32c

from runtelemetry.agent.discovery.files import Kind, Root, WatchedFile, family_of
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.position import START
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.stages import Chunk, Processor
from runtelemetry.agent.sources.records import FRAME_BYTES, HEADER_BYTES
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.settings import Interval

MAX_SERIES = 20_000  # Further series of one family are not thinned, which bounds the memory.
_MOST_COPIED_BYTES = 200  # A larger record is held by its position, and read again if it is needed.


class Point(NamedTuple):
    series: str
    step: int
    seconds: float  # This is the point's own time, so that a backlog is thinned like live data.
    finite: bool


RESTART = Point("", 0, 0, True)  # It stands for a marker on which a reader drops some of the earlier points.


class Held(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A point that was not kept, and may yet turn out to be the last of its series."""

    name: bytes
    offset: int
    size: int
    content: bytes | int  # The record itself if it is small, and else its checksum.
    is_skipped: bool = True  # Otherwise it counts as delivered, and is held only in case it was not.


class Series(msgspec.Struct, array_like=True, gc=False):
    kept_step: int
    kept_time: float
    kept_at_pace: int  # The densest series' step at that moment.
    step: int  # This field and those below describe the latest point, kept or not.
    time: float
    finite: bool
    points: int = 1
    held: Held | None = None


@dataclass
class Pace:
    """How the series with the most points advances. Epochs and evaluations are measured against it."""

    points: int = 0
    step: int = 0
    seconds_per_interval: float = math.inf


class Thinner:
    """Decides about the points of one family of files. `series` is all that it remembers."""

    def __init__(self, interval: Interval, series: dict[str, Series], pace: Pace) -> None:
        self.series, self._interval, self._pace = series, interval, pace

    def keeps(self, point: Point) -> tuple[Held | None, Series | None]:
        """A held point that must go first, and the series that is to hold this point if it is not kept."""
        name, step, seconds, finite = point
        pace, old = self._pace, self.series.get(name)
        if old is None:
            if len(self.series) < MAX_SERIES:
                self.series[name] = Series(step, seconds, pace.step, step, seconds, finite)
            return None, None
        old.points += 1
        # Time is measured by distance, so that a clock which was set back does not silence the series.
        advance, waited = step - old.kept_step, abs(seconds - old.kept_time)
        if old.points > pace.points:
            pace.points, pace.step = old.points, step
            if advance > 0 and waited > 0:
                pace.seconds_per_interval = waited * self._interval.steps / advance
        due = (
            advance >= self._interval.steps or self._is_rare(old, point)
        ) and not waited < self._interval.seconds
        held, went_back, turned = old.held, step < old.step, finite != old.finite
        old.step, old.time, old.finite, old.held = step, seconds, finite, None
        if not (due or went_back or turned):
            return None, old
        old.kept_step, old.kept_time, old.kept_at_pace = step, seconds, pace.step
        return held if went_back else None, None

    def release(self, wanted: Callable[[Held], bool] = lambda _: True) -> list[Held]:
        released = []
        for series in self.series.values():
            if series.held and wanted(series.held):
                released.append(series.held)
                series.kept_step, series.held = series.step, None
        return sorted(released, key=lambda held: (held.name, held.offset))

    def _is_rare(self, series: Series, point: Point) -> bool:
        """Whether the densest series has advanced by the interval, though this one counts something else."""
        pace = self._pace
        if 2 * series.points > pace.points or point.step == series.step:
            return False
        # Another file's points are not read in step with these, so there only the times can be compared.
        by_time = point.seconds - series.time >= 0.9 * pace.seconds_per_interval
        return by_time or pace.step - series.kept_at_pace >= self._interval.steps


class Thinning(Processor):
    """A held point counts as skipped, and is taken back if it is sent after all."""

    def __init__(
        self,
        context: Context,
        queue: FileQueue,
        kind: Kind,
        interval: Interval,
        reason: Reason,
        point_of: Callable[[WatchedFile, bytes], Point | None],
    ) -> None:
        self._context, self._queue, self._kind = context, queue, kind
        self._interval, self._reason, self._point_of = interval, reason, point_of
        self._framing = FRAME_BYTES if kind == "events" else 0
        self._saved = context.state.table(f"{queue.name}/thinning", dict[str, Series])
        self._drafts: dict[str, Thinner] = {}
        # A restarted agent reads an unsaved batch again, and must make the same choices.
        self._saved_pace = context.state.table(f"{queue.name}/pace", Pace)
        self._committed_pace = self._saved_pace.get() or Pace()
        self._pace = copy(self._committed_pace)
        self._holding = {family: _names(series) for family, series in self._saved.items()}
        existing = {family_of(entry.name, entry.kind) for entry in queue.entries()}
        for family in self._holding.keys() - existing:
            if not self._holding[family]:
                self._saved.delete(family)

    def process(self, chunk: Chunk) -> Chunk:
        file, thinner = chunk.file, self._thinner(chunk.file.family)
        name = file.name.encode(errors="surrogateescape")
        kept = replace(chunk, records=[], data=None, offsets=[])
        if chunk.start == 0 and (entry := self._queue.entry(file.name)) and entry.resending:
            thinner.release(lambda held: held.name == name)  # These points are about to be read again.
        count = size = 0
        for offset, record in chunk.located(self._framing):
            point, holder = self._point_of(file, record), None
            if point is RESTART:
                self._restore(kept, thinner.release())
                thinner.series.clear()
            elif point:
                first, holder = thinner.keeps(point)
                if first:
                    self._restore(kept, [first])
            if holder:
                holder.held = _held(name, offset, record, is_skipped=True)
                count, size = count + 1, size + len(record) + self._framing
            else:
                _append(kept, offset, record)
                # Whoever sent these went by another pace, and may have held back a point that we keep.
                if (
                    chunk.in_doubt
                    and point
                    and (series := thinner.series.get(point.series))
                    and series.points > 1
                ):
                    series.held = _held(name, offset, record, is_skipped=False)
        kept.skipped += (omission(self._reason, size=size, count=count),) if count else ()
        return kept

    def holding(self) -> Iterable[WatchedFile]:
        now = int(self._context.clock.wall() * 1e9)
        names = [
            name.decode(errors="surrogateescape") for each in list(self._holding.values()) for name in each
        ]
        return [self._queue.find(name) or WatchedFile(Root(""), name, self._kind, 0, now) for name in names]

    def held_names(self, families: set[str]) -> Iterable[str]:
        names = (name for family in families for name in _names(self._thinner(family).series))
        return [name.decode(errors="surrogateescape") for name in names]

    def release(self, file: WatchedFile, before: int = sys.maxsize) -> Chunk | None:
        name, chunk = file.name.encode(errors="surrogateescape"), Chunk(file, 0, START, offsets=[])
        held = self._thinner(file.family).release(lambda each: each.name == name and each.offset < before)
        self._restore(chunk, held)
        return chunk if held else None

    def commit(self, families: set[str]) -> None:
        self._committed_pace = copy(self._pace)
        self._saved_pace.put("", self._pace)
        for family in families & self._drafts.keys():
            series = self._drafts[family].series
            self._holding[family] = _names(series)
            self._saved.put(family, series)

    def roll_back(self, families: set[str]) -> None:
        vars(self._pace).update(vars(self._committed_pace))  # Reading again must lead to the same choices.
        for family in families:
            self._drafts.pop(family, None)

    def _thinner(self, family: str) -> Thinner:
        if family not in self._drafts:
            self._drafts[family] = Thinner(self._interval, self._saved.get(family) or {}, self._pace)
        return self._drafts[family]

    def _restore(self, chunk: Chunk, points: list[Held]) -> None:
        sizes = [held.size + self._framing for held in points if held.is_skipped]
        chunk.skipped += (omission(self._reason, size=-sum(sizes), count=-len(sizes)),) if sizes else ()
        for held in points:
            if (record := self._read_again(held, chunk.file)) is not None:
                _append(chunk, held.offset, record)
            elif held.is_skipped:
                name = held.name.decode(errors="surrogateescape")
                chunk.lost += (omission(Reason.VANISHED, name, held.size + self._framing),)

    def _read_again(self, held: Held, current: WatchedFile) -> bytes | None:
        if isinstance(held.content, bytes):
            return held.content
        name = held.name.decode(errors="surrogateescape")
        renamed = (self._queue.find(entry.key) for entry in self._queue.entries())
        for files in ([current, self._queue.find(name)], renamed):
            for file in files:
                if file and file.size and file.family == current.family:
                    with suppress(OSError), file.open()[1] as content:
                        record = content.read(held.offset + min(self._framing, HEADER_BYTES), held.size)
                        if crc32c(record) == held.content:
                            return record
        return None


def _held(name: bytes, offset: int, record: bytes, is_skipped: bool) -> Held:
    content = record if len(record) <= _MOST_COPIED_BYTES else crc32c(record)
    return Held(name, offset, len(record), content, is_skipped)


def _append(chunk: Chunk, offset: int, record: bytes) -> None:
    assert chunk.offsets is not None
    chunk.offsets.append(offset)
    chunk.records.append(record)


def _names(series: dict[str, Series]) -> set[bytes]:
    return {each.held.name for each in series.values() if each.held}
