"""Writes the console's curves as event files, which the scan finds and every sink takes like any other.

Points are first committed to the state store, along with the place where they belong. Writing them there
can be repeated, so a kill neither loses nor doubles any.
"""

import math
import secrets
import struct
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import msgspec

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.sources.records import frame
from runtelemetry.agent.vitals.samples import Sample

RUN_FOLDER = "console"
ROLL_BYTES = 4 * 2**20
MOST_FILES = 8
_LARGEST_FLOAT = 3.4e38


class Outbox(msgspec.Struct):
    name: str = ""
    offset: int = 0
    data: bytes = b""

    def add(self, samples: list[Sample], now: float) -> None:
        records = b"".join(_event(step, values, now) for step, values in samples if step is not None)
        if records and not self.data and (not self.name or self.offset >= ROLL_BYTES):
            # TensorBoard reads files in the order of their names, even if the clock stands or goes back.
            second = max(int(now), int(self.name.split(".")[3]) + 1 if self.name else 0)
            self.name, self.offset = f"events.out.tfevents.{second:010d}.{secrets.token_hex(4)}.console", 0
            self.data = frame(struct.pack("<Bd", 0x09, now) + _field(0x1A, b"brain.Event:2"))
        self.data += records

    def write(self, root: str) -> None:
        folder = Path(root, RUN_FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.name).touch()
        with (folder / self.name).open("r+b") as file:
            file.seek(self.offset)
            file.write(self.data)
        self.offset, self.data = self.offset + len(self.data), b""


def make_room(root: str, find: Callable[[str], WatchedFile | None]) -> bool:
    """A file goes only once the scan has seen it whole, so a sink that still lacks it counts the loss."""
    for path in sorted(Path(root, RUN_FOLDER).glob("*"))[:-MOST_FILES]:
        seen = find(f"{RUN_FOLDER}/{path.name}")
        if seen is None or seen.size < path.stat().st_size:
            return False
        path.unlink()
    return True


def _event(step: int, values: dict[str, float], now: float) -> bytes:
    summary = b"".join(
        _value_head(tag) + struct.pack("<f", value * math.inf if abs(value) > _LARGEST_FLOAT else value)
        for tag, value in values.items()
    )
    return frame(struct.pack("<BdB", 0x09, now, 0x10) + _varint(step) + _field(0x2A, summary))


@lru_cache(512)
def _value_head(tag: str) -> bytes:
    """All of a summary's value but the four bytes of its number."""
    return _field(0x0A, _field(0x0A, tag.encode()) + b"\x15" + bytes(4))[:-4]


def _field(key: int, content: bytes) -> bytes:
    return bytes([key]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
