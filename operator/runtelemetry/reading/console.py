"""Reads console archives: which bytes belong to which attempt, and their lines, safe to print."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from runtelemetry.agent.sources.console import GAP
from runtelemetry.contract.reasons import Reason
from runtelemetry.reading.files import THREADS, Pod, in_parallel
from runtelemetry.relay.shapes import COLOURS
from runtelemetry.stores import Store, Stored

BLOCK_BYTES = 2**20
_FIRST_TAIL_BYTES = 4096
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LONGEST_GAP_BYTES = 100


class Archive:
    """One container's console. It may be one growing object, or many small ones."""

    def __init__(self, store: Store, objects: Sequence[Stored]) -> None:
        self._store, self._objects = store, objects
        self._starts = [0, *accumulate(stored.size for stored in objects)]
        self.size = self._starts[-1]

    def blocks(self, start: int, end: int) -> Iterator[bytes]:
        ranges = []
        while start < end:
            index = bisect_right(self._starts, start) - 1
            first, stop = self._starts[index], min(end, self._starts[index + 1], start + BLOCK_BYTES)
            ranges.append((self._objects[index].key, start - first, stop - first))
            start = stop
        for index in range(0, len(ranges), 4 * THREADS):
            yield from in_parallel(lambda each: self._store.get(*each), ranges[index : index + 4 * THREADS])

    def lines(self, start: int, end: int) -> Iterator[list[str]]:
        """The lines, a block at a time."""
        rest = b""
        for block in self.blocks(start, end):
            whole, newline, rest = (rest + block).rpartition(b"\n")
            yield _shown(whole + newline)
            # A bar may run for days without a newline, and only its last frames can matter.
            if len(rest) > BLOCK_BYTES:
                rest = rest[rest.rfind(b"\r", 0, -_FIRST_TAIL_BYTES) + 1 :]
        yield _shown(rest)

    def tail(self, start: int, end: int, count: int) -> list[str]:
        """The last `count` lines. It reads back from the end, twice as far each time."""
        data, window = b"", _FIRST_TAIL_BYTES
        while end > start and data.count(b"\n", 0, -1) < count:
            begin = max(start, end - window)
            data, end, window = b"".join(self.blocks(begin, end)) + data, begin, window * 2
        return _shown(data)[-count:]

    def offsets_of(self, printed: list[int]) -> list[int]:
        """Where offsets into the whole console lie here, though some of it was lost. It reads everything."""
        offsets, shift, at, before = list(printed), 0, 0, b""
        for block in self.blocks(0, self.size):
            for gap in GAP.finditer(before + block):
                if gap.end() > len(before):
                    gap_start, gap_end = (at - len(before) + each for each in gap.span())
                    lost_from, shift = gap_start - shift, shift + len(gap[0]) - int(gap[1])
                    offsets = [
                        max(gap_end, wanted + shift) if wanted > lost_from else offset
                        for wanted, offset in zip(printed, offsets, strict=True)
                    ]
            at, before = at + len(block), (before + block)[-_LONGEST_GAP_BYTES:]
        return offsets


class Life(NamedTuple):
    """A stretch of one pod's console. It spans several attempts where their borders are not known."""

    attempts: range
    pod: Pod
    archive: Archive
    start: int
    end: int


def lives(store: Store, pods: Sequence[Pod], container: str | None = None) -> list[Life]:
    """One rank's attempts, over its pods and their restarts in place. The default is the trainer's."""
    found: list[Life] = []
    for pod in pods:
        record = pod.record
        trainer = (record and record.container) or next(iter(pod.consoles), "")
        archive = Archive(store, pod.consoles.get(container or trainer, []))
        exits = record.earlier_exits if record else ()
        # A pod whose rank is its own name has no predecessor of that rank, so its workload counts for us.
        first = record.identity.attempt if record and record.identity.rank == record.identity.pod else 0
        first = found[-1].attempts.stop if found else first
        last = first + max(record.earlier_lives if record else 0, len(exits))
        ends = [each.console_end for each in exits] if container in (None, trainer) else []
        if ends and _has_gaps(pod):
            ends = archive.offsets_of(ends)
        start = 0
        for number, end in enumerate([*ends, archive.size], last - len(ends)):
            end = min(max(start, end), archive.size)
            found.append(Life(range(first, number + 1), pod, archive, start, end))
            first, start = number + 1, end
    return found


def _has_gaps(pod: Pod) -> bool:
    sinks = pod.record.sinks.values() if pod.record else ()
    return any(loss.reason == Reason.SPOOL_FULL for sink in sinks for loss in sink.dropped)


def _shown(data: bytes) -> list[str]:
    """As on a terminal, only the last frame of a bar remains. Nothing remains that could drive one."""
    text = COLOURS.sub("", data.decode(errors="replace")).removesuffix("\n")
    if "\r" in text:
        text = "\n".join(line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
    return _UNPRINTABLE.sub("", text).split("\n") if data else []
