"""The records of an event file, past holes and damage."""

import struct
from collections.abc import Iterator
from itertools import repeat

from msgspec.structs import replace

from runtelemetry.agent.discovery.files import Content, Root, WatchedFile
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.position import START, Position, continues, position_at
from runtelemetry.agent.pipeline.stages import Chunk, Reading, Source
from runtelemetry.agent.sources.records import (
    FRAME_BYTES,
    HEADER_BYTES,
    MAX_RECORD_BYTES,
    Parsed,
    find_header,
    parse,
)
from runtelemetry.contract.reasons import Reason

CHUNK_BYTES = 256 * 1024
_FIRST_WINDOW_BYTES = 256
_WALL_TIME = struct.Struct("<Bd")
_WALL_TIME_FIELD = 0x09
_STEP_AT, _STEP_FIELD = 9, b"\x10"  # In an Event, the step follows the wall time.
_UNNAMED = WatchedFile(Root(""), "", "events")


class EventSource(Source):
    """It stops before a torn tail or fresh damage, since on a network file system holes are filled later."""

    framing = FRAME_BYTES
    waits_for_holes = True

    def __init__(self, largest: int = MAX_RECORD_BYTES) -> None:
        """Who has no use for records beyond the `largest` can spare the memory for them."""
        self._largest = largest

    def read(self, reading: Reading) -> Iterator[Chunk]:
        file, content, position, stop = reading[:4]
        windows: Iterator[int] = repeat(CHUNK_BYTES)
        while position.offset < stop:
            start = position.offset
            data, parsed = _read_records(content, start, stop, next(windows), self._largest)
            # The file may have been written over while a batch was on its way.
            if start > reading.start.offset and file.inode and not continues(content, position):
                return
            if parsed.payloads:
                for chunk in _chunks(reading, position, parsed.payloads, data[: parsed.end]):
                    position = chunk.end
                    yield chunk
                continue
            if parsed.obstacle == "oversized" and start + parsed.wanted <= stop:
                reason, end = Reason.OVERSIZED, start + parsed.wanted
            elif start < reading.settled and (header := _next_header(content, start + 1, stop)) is not None:
                reason, end = Reason.DAMAGED, header
            else:
                return
            position, windows = position_at(content, end, False, position.wall_time), _growing_windows()
            yield Chunk(file, start, position, data=b"", lost=(omission(reason, file.name, end - start),))

    def stands_at_hole(self, content: Content, position: Position) -> bool:
        if position.offset >= content.size:
            return False
        return (
            _read_records(content, position.offset, content.size, HEADER_BYTES, self._largest)[1].obstacle
            == "damaged"
        )

    def resume(self, content: Content, position: Position) -> Position | None:
        """With the same beginning, a sync tool is copying the file again, or a writer went back and went on.

        Then what is new is what is later than all that was read.
        """
        if not position.head.startswith(content.head[: len(position.head)].rstrip(b"\0")):
            return START
        before = START
        for chunk in self.read(
            Reading(_UNNAMED, content, START, content.size, content.size, lambda: CHUNK_BYTES)
        ):
            for offset, payload in chunk.located(FRAME_BYTES):
                if _wall_time(payload) > position.wall_time and offset < position.offset:
                    known = (chunk.data or b"")[: offset - chunk.start]
                    return replace(before.after(known), wall_time=position.wall_time) if known else before
                if offset + len(payload) + FRAME_BYTES >= position.offset > offset:
                    return START  # Other records stand in the old place, so repeat rather than lose.
            before = chunk.end
        return None


def highest_step(payloads: list[bytes]) -> int | None:
    """It reads the varints directly, since protobuf would take a tenth of the agent's memory."""
    steps = map(_varint_step, {payload[_STEP_AT : _STEP_AT + 10] for payload in payloads})
    return max((step for step in steps if step is not None), default=None)


def _varint_step(field: bytes) -> int | None:
    step = 0
    for index, byte in enumerate(field[1:] if field.startswith(_STEP_FIELD) else b""):
        step |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return step
    return None


def _chunks(reading: Reading, position: Position, payloads: list[bytes], data: bytes) -> Iterator[Chunk]:
    taken = at = 0
    while taken < len(payloads):
        part = payloads[taken : taken + max(1, reading.room())]
        taken += len(part)
        end = len(data) if taken == len(payloads) else at + sum(map(len, part)) + len(part) * FRAME_BYTES
        framed, start, at = data[at:end], position.offset, end
        latest = max(position.wall_time, _wall_time(part[0]), _wall_time(part[-1]))
        position = replace(position.after(framed), wall_time=latest)
        yield Chunk(reading.file, start, position, part, framed)


def _read_records(
    content: Content, offset: int, stop: int, window: int, largest: int
) -> tuple[bytes, Parsed]:
    data = content.read(offset, min(window, stop - offset))
    parsed = parse(data)
    if not parsed.payloads and parsed.obstacle == "incomplete" and offset + parsed.wanted <= stop:
        if parsed.wanted > largest + FRAME_BYTES:
            return data, parsed._replace(obstacle="oversized")
        data = content.read(offset, parsed.wanted)
        parsed = parse(data)
    return data, parsed


def _next_header(content: Content, offset: int, stop: int) -> int | None:
    windows = _growing_windows()
    while offset < stop:
        window = next(windows)
        found = find_header(content.read(offset, min(window + HEADER_BYTES, stop - offset)))
        if found is not None:
            return offset + found
        offset += window
    return None


def _growing_windows() -> Iterator[int]:
    """Reads start small after damage, so that a file riddled with it is still read only a few times over."""
    window = _FIRST_WINDOW_BYTES
    while True:
        yield window
        window = min(CHUNK_BYTES, window * 4)


def _wall_time(payload: bytes) -> float:
    """Every writer puts this field first, so it can be had without loading protobuf."""
    if len(payload) < _WALL_TIME.size:
        return 0
    field, seconds = _WALL_TIME.unpack_from(payload)
    return float(seconds) if field == _WALL_TIME_FIELD and 0 < seconds < 1e18 else 0
