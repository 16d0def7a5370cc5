"""Finds and checks all the records in a block of an event file at once.

A loop in Python takes microseconds for each record, so NumPy guesses where they start, and the guess is
then proved: the records must follow one another with no gap, and their checksums must hold. A block that
fails the proof is damaged, and is read by the agent's loop.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from runtelemetry.agent.sources.records import (
    FRAME_BYTES,
    HEADER_BYTES,
    MASK_DELTA,
    find_header,
    frame,
    length_in,
    parse,
)

Rows = NDArray[np.uint8]
Offsets = NDArray[np.int64]

_WALL_TIME_FIELD = 0x09  # Every writer starts an event with it.
_WINDOW_BYTES = 16 * 1024  # The loop gets small pieces, so that much damage does not mean much copying.


class Group(NamedTuple):
    """Records of one length."""

    starts: Offsets
    rows: Rows  # Each row is a record with its frame.


class Block(NamedTuple):
    groups: list[Group]
    end: int  # The next block starts here.
    wanted: int = 0  # The record at `end` has this size, if that is known.
    skipped: int = 0  # This many bytes before `end` are in no sound record.


def records_in(data: bytes, more: int) -> Block:
    """`data` starts with a record, and `more` bytes of the file follow it."""
    if chain := _chain(data, more):
        starts, sizes, end, wanted = chain
        groups = _grouped(data, starts, sizes)
        if all(_is_sound(group.rows) for group in groups):
            return Block(groups, end, wanted)
    return _past_damage(data, more)


def _chain(data: bytes, more: int) -> tuple[Offsets, Offsets, int, int] | None:
    """The starts and sizes of the records, their end, and the next one's size. It is None after damage."""
    starts, sizes = _likely_records(data)
    ends = starts + sizes
    last_in_chain = np.append(np.flatnonzero(ends[:-1] != starts[1:]), len(starts) - 1)
    found, at, wanted = [(starts[:0], sizes[:0])], 0, 0
    while at + HEADER_BYTES <= len(data):
        first = starts.searchsorted(at)
        if first < len(starts) and starts[first] == at:
            last = last_in_chain[last_in_chain.searchsorted(first)]
            found.append((starts[first : last + 1], sizes[first : last + 1]))
            at = int(ends[last])
        elif (length := length_in(data[at : at + HEADER_BYTES])) is None:
            return None
        elif at + length + FRAME_BYTES > len(data):
            wanted = length + FRAME_BYTES
            break
        else:
            found.append((np.array([at]), np.array([length + FRAME_BYTES])))
            at += length + FRAME_BYTES
    if at < len(data) and at + (wanted or FRAME_BYTES) > len(data) + more:
        return None
    all_starts, all_sizes = map(np.concatenate, zip(*found, strict=True))
    return all_starts, all_sizes, at, wanted


def _likely_records(data: bytes) -> tuple[Offsets, Offsets]:
    """Each sound header of an event under 64 KiB. A few may lie inside other records."""
    if len(data) <= FRAME_BYTES:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    starts = np.flatnonzero(np.frombuffer(data, np.uint8, offset=HEADER_BYTES) == _WALL_TIME_FIELD)
    lengths = _at_every_byte(data, "<u8")[starts]
    small = lengths < 2**16
    starts, sizes = starts[small], lengths[small].astype(np.int64) + FRAME_BYTES
    sound = _at_every_byte(data, "<u4")[starts + 8] == _length_checksums()[sizes - FRAME_BYTES]
    sound &= starts + sizes <= len(data)
    return starts[sound], sizes[sound]


@cache
def _length_checksums() -> NDArray[np.uint32]:
    """A CRC is linear, so those of all lengths under 64 KiB follow from those of each byte's values."""
    low, high = (
        np.array([crc32c((byte << shift).to_bytes(8, "little")) for byte in range(256)], np.uint32)
        for shift in (0, 8)
    )
    crc = (high[:, None] ^ low ^ low[0]).ravel()
    masked: NDArray[np.uint32] = (crc >> 15 | crc << 17) + np.uint32(MASK_DELTA)
    return masked


def _at_every_byte(data: bytes, kind: str) -> NDArray[np.uint64]:
    return np.ndarray((len(data) - np.dtype(kind).itemsize + 1,), kind, data, strides=(1,))


def _grouped(data: bytes, starts: Offsets, sizes: Offsets) -> list[Group]:
    # NumPy sorts numbers of 16 bits by radix, which is several times as fast.
    order = np.argsort(sizes.astype(np.uint16) if sizes.max(initial=0) < 2**16 else sizes, kind="stable")
    groups = []
    for members in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1) if len(order) else ():
        size, at = int(sizes[members[0]]), starts[members]
        groups.append(Group(at, _at_every_byte(data, f"V{size}")[at].view(np.uint8).reshape(-1, size)))
    return groups


def _is_sound(rows: Rows) -> bool:
    """One checksum covers the whole group. It leaves each row's own checksum unmasked.

    A payload that is followed by its plain CRC changes a running CRC in a way that depends only on its
    length. So sound records have the same CRC together as any other sound records of their size.
    """
    known = np.frombuffer(frame(bytes(rows.shape[1] - FRAME_BYTES)), np.uint8)[None].copy()
    for each in (rows, known):
        stored = each[:, -4:].view("<u4")
        rotated = stored - np.uint32(MASK_DELTA)
        stored[:] = rotated >> 17 | rotated << 15
    return bool(crc32c(rows.tobytes()) == crc32c(known.tobytes() * len(rows)))


def _past_damage(data: bytes, more: int) -> Block:
    starts, sizes, at, wanted, skipped = [], [], 0, 0, 0
    while at < len(data):
        parsed = parse(data[at : at + max(wanted, _WINDOW_BYTES)])
        for payload in parsed.payloads:
            starts.append(at)
            sizes.append(len(payload) + FRAME_BYTES)
            at += sizes[-1]
        wanted = parsed.wanted
        if len(data) < at + wanted <= len(data) + more:
            break
        if parsed.obstacle == "oversized" and at + wanted <= len(data):
            at, skipped, wanted = at + wanted, skipped + wanted, 0
        elif parsed.obstacle == "damaged" or at + wanted > len(data):
            header = _next_header(data, at + 1, more)
            at, skipped, wanted = header, skipped + header - at, 0
    groups = _grouped(data, np.array(starts, np.int64), np.array(sizes, np.int64))
    return Block(groups, at, wanted, skipped)


def _next_header(data: bytes, start: int, more: int) -> int:
    for at in range(start, len(data), _WINDOW_BYTES):
        if (found := find_header(data[at : at + _WINDOW_BYTES + HEADER_BYTES])) is not None:
            return at + found
    # A header may begin in the last bytes of a block.
    return max(start, len(data) - HEADER_BYTES + 1) if more else len(data)
