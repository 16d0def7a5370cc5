"""How far a file has been read, with enough of its content to know that file again under any name."""

import msgspec
from google_crc32c import extend, value

from runtelemetry.agent.discovery.files import HEAD_BYTES, Content

ANCHOR_BYTES = 4  # An event record ends in its own checksum, so those bytes stand for the record.
TEXT_WINDOW_BYTES = 1024
_BLOCK_BYTES = 256 * 1024


class Position(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Buckets hold these in this order, so a new field goes last and has a default."""

    offset: int = 0
    head: bytes = b""  # How the file starts.
    anchor: bytes = b""  # The bytes just before `offset`, or with a `window`, their checksum.
    wall_time: float = 0  # The latest that a record has shown.
    checksum: int | None = None  # Of all the bytes before `offset`, where that is known.
    window: int = 0
    holding: bool = False  # Whether `logInterval` may still be holding back points from before `offset`.

    def after(self, data: bytes, text_before: bytes | None = None) -> "Position":
        """The position that follows `data`. In a text file, pass the bytes that precede it."""
        recent = (
            (text_before + data[-TEXT_WINDOW_BYTES:])[-TEXT_WINDOW_BYTES:] if text_before is not None else b""
        )
        return Position(
            self.offset + len(data),
            (self.head + data[:HEAD_BYTES])[:HEAD_BYTES],
            _digest(recent) if recent else data[-ANCHOR_BYTES:],
            self.wall_time,
            None if self.checksum is None else extend(self.checksum, data),
            len(recent),
        )


START = Position(checksum=0)


def position_at(content: Content, offset: int, text: bool, wall_time: float = 0) -> Position:
    """A position that was not reached by reading, and so has no checksum."""
    window = min(offset, TEXT_WINDOW_BYTES if text else ANCHOR_BYTES)
    recent = content.read(offset - window, window)
    anchor = _digest(recent) if text else recent
    return Position(offset, content.head[:offset], anchor, wall_time, window=window if text else 0)


def continues(content: Content, position: Position, thorough: bool = False) -> bool:
    """Whether the file still holds what was read. Only a `thorough` look tells apart files that are alike."""
    if not 0 < position.offset <= content.size:
        return position.offset == 0
    # A file that began with a hole is the same file once the hole is filled.
    if any(position.head) and not content.head.startswith(position.head):
        return False
    length = position.window or len(position.anchor)
    recent = content.read(position.offset - length, length)
    if (_digest(recent) if position.window else recent) != position.anchor:
        return False
    if not thorough or position.checksum is None:
        return True
    return position.checksum == checksum_of(content, 0, position.offset)


def checksum_of(content: Content, start: int, end: int, before: int = 0) -> int:
    for offset in range(start, end, _BLOCK_BYTES):
        before = extend(before, content.read(offset, min(_BLOCK_BYTES, end - offset)))
    return before


def _digest(data: bytes) -> bytes:
    return int(value(data)).to_bytes(4)
