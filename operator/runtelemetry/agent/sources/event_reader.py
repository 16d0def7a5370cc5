"""Reads on from a cursor in an event file, whatever has been done to the file meanwhile.

It sees the file only through a function that reads a range, so the file may as well be in a bucket.
"""

import struct
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import NamedTuple

import msgspec

from runtelemetry.agent.sources.records import FRAME_BYTES, HEADER_BYTES, Parsed, find_header, parse

# (offset, length) -> bytes. It is never asked for an empty range, or one past the stated size.
Read = Callable[[int, int], bytes]

BATCH_BYTES = 1024 * 1024
HEAD_BYTES = 24  # the first header and the time at which the writer opened the file
_FIRST_WINDOW_BYTES = 256
_ANCHOR_BYTES = 4  # a record's closing checksum
_WALL_TIME = struct.Struct("<Bd")
_WALL_TIME_FIELD = 0x09


class Cursor(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How far a file has been read, and enough of it to know the same file again."""

    offset: int = 0
    head: bytes = b""  # how the file starts
    anchor: bytes = b""  # the bytes just before `offset`
    wall_time: float = 0  # the latest seen


class Stretch(NamedTuple):
    """Consecutive sound records, or else bytes that were stepped over."""

    cursor: Cursor  # just after it
    payloads: list[bytes]  # serialized Event protos
    data: bytes  # the same records with their framing, exactly as in the file
    lost_reason: str = ""  # "damaged" or "oversized"
    lost_bytes: int = 0


def stretches(read: Read, size: int, cursor: Cursor, skip_damage: bool) -> Iterator[Stretch]:
    """What follows `cursor`, about a mebibyte at a time.

    It ends before a torn tail and, unless `skip_damage`, before damage: on a network file system a hole
    is usually a page that has yet to arrive.
    """
    start = _resume(read, size, cursor)
    if start is not None:
        yield from _stretches_from(read, size, start, skip_damage)


def continues(read: Read, size: int, cursor: Cursor) -> bool:
    """Whether this is the file that the cursor was made in, with all that was read still in place."""
    if not 0 < cursor.offset <= size:
        return False
    if read(cursor.offset - len(cursor.anchor), len(cursor.anchor)) != cursor.anchor:
        return False
    # A file that began with a hole is the same file once that is filled.
    return not any(cursor.head) or read(0, len(cursor.head)) == cursor.head


def cursor_at(read: Read, offset: int, wall_time: float = 0) -> Cursor:
    """A cursor for a place that was reached without reading up to it."""
    anchor_bytes = min(offset, _ANCHOR_BYTES)
    head, anchor = read(0, min(offset, HEAD_BYTES)), read(offset - anchor_bytes, anchor_bytes)
    return Cursor(offset, head, anchor, wall_time)


def cursor_after(stretch: Stretch, records: int) -> Cursor:
    """For a sink that has sent only the first of a stretch's records."""
    end = sum(map(len, stretch.payloads[:records])) + records * FRAME_BYTES
    offset = stretch.cursor.offset - len(stretch.data) + end
    anchor = stretch.data[end - _ANCHOR_BYTES : end]
    return Cursor(offset, stretch.cursor.head, anchor, _wall_time(stretch.payloads[records - 1]))


def _resume(read: Read, size: int, cursor: Cursor) -> Cursor | None:
    """Where to go on from. None: the file now holds only part of what has been read before."""
    if cursor.offset == 0 or continues(read, size, cursor):
        return cursor
    head = read(0, min(size, len(cursor.head))) if size else b""
    if not cursor.head.startswith(head.rstrip(b"\0")):
        return Cursor()
    # The same beginning, but cut short or written over. A sync tool is copying it again, or a writer went
    # back and carried on; then what is new is what is later than all that was read.
    before = Cursor()
    for stretch in _stretches_from(read, size, before, skip_damage=True):
        at = 0
        for payload in stretch.payloads:
            if _wall_time(payload) > cursor.wall_time:
                return _after(before, stretch.data[:at], cursor.wall_time) if at else before
            at += len(payload) + FRAME_BYTES
        if stretch.payloads and before.offset < cursor.offset <= stretch.cursor.offset:
            return Cursor()  # other records in the old place, and no clock to go by: repeat rather than lose
        before = stretch.cursor
    return None


def _stretches_from(read: Read, size: int, cursor: Cursor, skip_damage: bool) -> Iterator[Stretch]:
    windows: Iterator[int] = repeat(BATCH_BYTES)
    while cursor.offset < size:
        data, parsed = _read_records(read, size, cursor.offset, next(windows))
        if parsed.payloads:
            data = data[: parsed.end]
            latest = max(cursor.wall_time, _wall_time(parsed.payloads[0]), _wall_time(parsed.payloads[-1]))
            cursor = _after(cursor, data, latest)
            yield Stretch(cursor, parsed.payloads, data)
            continue
        if parsed.obstacle == "oversized" and cursor.offset + parsed.wanted <= size:
            reason, end = "oversized", cursor.offset + parsed.wanted
        elif skip_damage and (header := _next_header(read, size, cursor.offset + 1)) is not None:
            reason, end = "damaged", header
        else:
            return
        lost_bytes, windows = end - cursor.offset, _growing_windows()
        cursor = cursor_at(read, end, cursor.wall_time)
        yield Stretch(cursor, [], b"", reason, lost_bytes)


def _read_records(read: Read, size: int, offset: int, window: int) -> tuple[bytes, Parsed]:
    data = read(offset, min(window, size - offset))
    parsed = parse(data)
    if not parsed.payloads and parsed.obstacle == "incomplete" and offset + parsed.wanted <= size:
        data = read(offset, parsed.wanted)
        parsed = parse(data)
    return data, parsed


def _next_header(read: Read, size: int, offset: int) -> int | None:
    windows = _growing_windows()
    while offset < size:
        window = next(windows)
        found = find_header(read(offset, min(window + HEADER_BYTES, size - offset)))
        if found is not None:
            return offset + found
        offset += window
    return None


def _growing_windows() -> Iterator[int]:
    """Reads start small after damage, so that a file riddled with it is still read only a few times over."""
    window = _FIRST_WINDOW_BYTES
    while True:
        yield window
        window = min(BATCH_BYTES, window * 4)


def _after(cursor: Cursor, data: bytes, wall_time: float) -> Cursor:
    head = cursor.head or data[:HEAD_BYTES]
    return Cursor(cursor.offset + len(data), head, data[-_ANCHOR_BYTES:], wall_time)


def _wall_time(payload: bytes) -> float:
    """Every writer puts this field first, so it can be had without loading protobuf."""
    if len(payload) < _WALL_TIME.size:
        return 0
    field, seconds = _WALL_TIME.unpack_from(payload)
    return float(seconds) if field == _WALL_TIME_FIELD and 0 < seconds < 1e18 else 0
