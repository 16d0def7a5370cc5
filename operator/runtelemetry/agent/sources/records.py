"""TFRecord framing, over bytes: length (8), its checksum (4), payload, its checksum (4)."""

import re
import struct
from typing import Literal, NamedTuple

from google_crc32c import value as crc32c

HEADER_BYTES = 12
FRAME_BYTES = 16
MAX_RECORD_BYTES = 32 * 1024 * 1024

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
MASK_DELTA = 0xA282EAD8
# A length of 1 to 2**32 - 1. It spares nearly every offset of a damaged stretch a checksum.
_LIKELY_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


class Parsed(NamedTuple):
    """The sound records at the start of some bytes, and what stands after them."""

    payloads: list[bytes]
    end: int
    obstacle: Literal["incomplete", "damaged", "oversized"] | None
    wanted: int = 0  # the framed size of an incomplete or oversized record, as far as it is known


def _masked(data: bytes) -> int:
    crc = crc32c(data)
    return int((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


def length_in(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if checksum == _masked(header[:8]) else None


def frame(payload: bytes) -> bytes:
    length = len(payload).to_bytes(8, "little")
    return b"".join((length, _CHECKSUM.pack(_masked(length)), payload, _CHECKSUM.pack(_masked(payload))))


def parse(data: bytes) -> Parsed:
    # The hot loop of every event sink. Few lengths occur, so each distinct header is verified once.
    payloads: list[bytes] = []
    lengths: dict[bytes, int] = {}
    checksum_at = _CHECKSUM.unpack_from
    size, at = len(data), 0
    while (start := at + HEADER_BYTES) <= size:
        header = data[at:start]
        if (length := lengths.get(header)) is None:
            if (length := length_in(header)) is None:
                return Parsed(payloads, at, "damaged")
            if length > MAX_RECORD_BYTES:
                return Parsed(payloads, at, "oversized", length + FRAME_BYTES)
            lengths[header] = length
        end = start + length
        if end + 4 > size:
            return Parsed(payloads, at, "incomplete", length + FRAME_BYTES)
        payload = data[start:end]
        crc = crc32c(payload)
        if ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF != checksum_at(data, end)[0]:
            return Parsed(payloads, at, "damaged")
        payloads.append(payload)
        at = end + 4
    return Parsed(payloads, at, None) if at == size else Parsed(payloads, at, "incomplete", FRAME_BYTES)


def find_header(data: bytes) -> int | None:
    """Where the first sound header starts: the way back in after damage."""
    hole = len(data) - len(data.lstrip(b"\0"))
    for match in _LIKELY_HEADER.finditer(data, max(0, hole - 3)):
        at = match.start()
        if length_in(data[at : at + HEADER_BYTES]) is not None:
            return at
    return None
