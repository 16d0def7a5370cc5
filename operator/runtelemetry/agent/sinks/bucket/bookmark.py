"""What a stream's last object says in its metadata: how far each source file is stored, and whether to roll.

It is replaced in the same request that adds the data, so the two cannot disagree, and whoever reads it can
carry on. Metadata holds only 2 KB, so older positions move to pages beside the stream. A new page absorbs
each older one of about its size, as in a binary counter: n files make about log n pages.
"""

import base64
import zlib
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from runtelemetry.agent.pipeline.context import Limits
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.pipeline.stages import Positions
from runtelemetry.stores import Metadata

METADATA_NAME = "runtelemetry-bookmark"
_MOST_OF_ONE_NAME = 4  # Several pods may write to one stream, each from its own file of the same name.


class Growth(msgspec.Struct, frozen=True, array_like=True):
    """The history of one object."""

    writes: int = 0
    kept_bytes: int = 0  # The sum of all the sizes that it has had.
    # The write before decides this, so that two pods agree on it and none adds to an object left behind.
    sealed: bool = False

    def after(self, size: int, keeps_overwritten: bool, last: bool, limits: Limits) -> "Growth":
        """After a write that brings the object to `size`."""
        writes, kept = self.writes + 1, self.kept_bytes + size
        large = size >= limits.max_object_bytes or (
            size >= limits.roll_bytes and writes >= limits.roll_writes
        )
        costly = keeps_overwritten and kept > limits.kept_copies * size
        return Growth(writes, kept, sealed=last or large or costly)


class Bookmark(msgspec.Struct, frozen=True, array_like=True):
    serial: int = 0  # This counts the stream's writes.
    write_id: str = ""  # It tells a writer whose reply was lost that its write took place.
    growth: Growth = Growth(sealed=True)
    pages: tuple[str, ...] = ()
    recent: bytes = b""  # These packed positions override those in the pages.

    def metadata(self) -> Metadata:
        return {METADATA_NAME: base64.b64encode(msgspec.msgpack.encode(self)).decode()}


class Page(NamedTuple):
    name: str
    positions: Positions


def bookmark_in(metadata: Metadata) -> Bookmark:
    """An object without one, such as a copy, is left as it is and tells nothing."""
    if METADATA_NAME not in metadata:
        return Bookmark()
    return msgspec.msgpack.decode(base64.b64decode(metadata[METADATA_NAME]), type=Bookmark)


def pack(positions: Positions) -> bytes:
    """Names go as bytes, since a file's name need not be valid Unicode."""
    rows = [(name.encode(errors="surrogateescape"), position) for (name, _), position in positions.items()]
    return zlib.compress(msgspec.msgpack.encode(rows)) if rows else b""


def unpack(packed: bytes) -> Positions:
    rows = (
        msgspec.msgpack.decode(zlib.decompress(packed), type=list[tuple[bytes, Position]]) if packed else []
    )
    return {(name.decode(errors="surrogateescape"), position.head): position for name, position in rows}


def current(positions: Positions, exists: Callable[[str], object]) -> Positions:
    """Without the files that are gone, or were replaced long ago."""
    seen: Counter[str] = Counter()
    kept = []
    for key in reversed(positions):
        seen[key[0]] += 1
        if seen[key[0]] <= _MOST_OF_ONE_NAME and exists(key[0]):
            kept.append(key)
    return {key: positions[key] for key in reversed(kept)}


def turn_page(pages: list[Page], name: str, recent: Positions, exists: Callable[[str], object]) -> list[Page]:
    """The pages once `recent` has moved into a new last one. A page that is absorbed loses its dead rows."""
    kept = list(pages)
    while kept and len(live := current(kept[-1].positions, exists)) < max(
        2 * len(recent), len(kept[-1].positions) / 2
    ):
        recent = live | recent
        kept.pop()
    return [*kept, Page(name, recent)]
