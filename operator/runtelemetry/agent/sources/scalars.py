"""Where the scalars stand in an event record. It needs no protobuf, and its answer fits every like record."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_FIXED_SIZES = {1: 8, 5: 4}  # By wire type.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5  # These are fields of an Event.
_TAG, _SIMPLE_VALUE, _TENSOR, _METADATA = 1, 2, 8, 9  # These are fields of a summary's value.
_DTYPE, _CONTENT = 1, 4  # These are fields of a tensor.
# For each numeric type: its code in `struct`, and the field that holds it where `_CONTENT` does not.
_TYPES = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 7), 9: ("<q", 10), 19: ("<e", 13)}
_NONE = slice(0, 0)
VARINT = "varint"
_HALF_IN_VARINT = "half in a varint"


class Scalar(NamedTuple):
    tag: slice
    value: slice
    encoding: str  # A code of `struct`, or else one of the two kinds of varint.


class Layout(NamedTuple):
    """A field that the record leaves out, because it is zero, has an empty slice."""

    wall_time: slice
    step: slice
    scalars: list[Scalar]


def layout_of(payload: bytes) -> Layout:
    """A record that is no Event has no scalars."""
    try:
        event = dict(_fields(payload, slice(0, len(payload))))
        values = (span for number, span in _fields(payload, event.get(_SUMMARY, _NONE)) if number == 1)
        scalars = [found for span in values if (found := _scalar(payload, span))]
    except (IndexError, KeyError):
        return Layout(_NONE, _NONE, [])
    wall_time = event.get(_WALL_TIME, _NONE)
    return Layout(wall_time if len(payload[wall_time]) == 8 else _NONE, event.get(_STEP, _NONE), scalars)


def points_in(payload: bytes) -> list[tuple[str, int, float, float]]:
    """Each scalar's tag, step, wall time and value."""
    layout = layout_of(payload)
    step, (seconds,) = (
        varint(payload[layout.step]),
        struct.unpack("<d", payload[layout.wall_time] or bytes(8)),
    )
    return [
        (
            payload[each.tag].decode(errors="replace"),
            step,
            seconds,
            number(payload[each.value], each.encoding),
        )
        for each in layout.scalars
    ]


def number(data: bytes, encoding: str) -> float:
    if encoding == VARINT:
        return float(varint(data))
    if encoding == _HALF_IN_VARINT:
        data, encoding = (varint(data) & 0xFFFF).to_bytes(2, "little"), "<e"
    return float(struct.unpack(encoding, data)[0])


def varint(data: bytes) -> int:
    """As a signed number of 64 bits."""
    value = 0
    for byte in reversed(data):
        value = value << 7 | byte & 0x7F
    return (value + 2**63) % 2**64 - 2**63


def _fields(data: bytes, span: slice) -> Iterator[tuple[int, slice]]:
    at = span.start
    while at < span.stop:
        start = _after_varint(data, at)
        key = data[at] if start == at + 1 else varint(data[at:start])
        if key & 7 == 0:
            at = _after_varint(data, start)
        elif key & 7 == 2:
            at, start = start, _after_varint(data, start)
            at = start + varint(data[at:start])
        else:
            at = start + _FIXED_SIZES[key & 7]
        if not start <= at <= span.stop:
            raise IndexError
        yield key >> 3, slice(start, at)


def _after_varint(data: bytes, at: int) -> int:
    for end in range(at, at + 10):
        if data[end] < 0x80:
            return end + 1
    raise IndexError


def _scalar(data: bytes, span: slice) -> Scalar | None:
    value = dict(_fields(data, span))
    tag = value.get(_TAG, _NONE)
    if len(data[value.get(_SIMPLE_VALUE, _NONE)]) == 4:
        return Scalar(tag, value[_SIMPLE_VALUE], "<f")
    tensor = dict(_fields(data, value.get(_TENSOR, _NONE)))
    plugin = dict(_fields(data, value.get(_METADATA, _NONE))).get(1, _NONE)
    # A writer may name a tag's plugin only with its first point.
    is_scalar = data[dict(_fields(data, plugin)).get(1, _NONE)] in (b"", b"scalars")
    encoding, field = _TYPES.get(varint(data[tensor.get(_DTYPE, _NONE)]), ("", 0))
    if not (encoding and is_scalar):
        return None
    found = tensor.get(_CONTENT) or tensor.get(field, _NONE)
    if _CONTENT in tensor or encoding in ("<f", "<d"):
        return Scalar(tag, found, encoding) if len(data[found]) == struct.calcsize(encoding) else None
    is_one_varint = found.stop > found.start and _after_varint(data, found.start) == found.stop
    return Scalar(tag, found, _HALF_IN_VARINT if encoding == "<e" else VARINT) if is_one_varint else None
