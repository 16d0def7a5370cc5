"""What an event object's metadata says: how far each source file has been stored, and whether to roll.

It is replaced in the same request that adds the data, so the two cannot disagree, and whoever reads it can
carry on. Metadata holds only 2 KB, so older offsets move to pages beside the stream. A new page absorbs
each older one of about its size, as in a binary counter: n files make about log n pages.
"""

import base64
import zlib
from typing import NamedTuple

import msgspec

from runtelemetry.agent.sources.event_reader import Cursor
from runtelemetry.stores import Metadata

Cursors = dict[str, Cursor]  # by WatchedFile.name

METADATA_NAME = "runtelemetry-bookmark"
MAX_METADATA_BYTES = 1900

# A server-side append takes time in proportion to the object, and a reader in proportion to their number.
ROLL_BYTES = 32 * 2**20
ROLL_WRITES = 60  # 144 objects a day at the default flush interval
MAX_OBJECT_BYTES = 256 * 2**20
# The next write adds one more copy, and GCS keeps the tails too: 32 times the data in all.
MAX_KEPT_COPIES = 30


class Growth(msgspec.Struct, frozen=True, array_like=True):
    """The history of one object."""

    writes: int = 0
    kept_bytes: int = 0  # the sum of all the sizes that it has had
    # Decided by the write before, so that two pods agree on it and none adds to an object left behind.
    sealed: bool = False

    def after(self, size: int, keeps_overwritten: bool, last: bool) -> "Growth":
        """After a write that brings the object to `size`."""
        writes, kept = self.writes + 1, self.kept_bytes + size
        large = size >= MAX_OBJECT_BYTES or (size >= ROLL_BYTES and writes >= ROLL_WRITES)
        costly = keeps_overwritten and kept > MAX_KEPT_COPIES * size
        return Growth(writes, kept, sealed=last or large or costly)


class Bookmark(msgspec.Struct, frozen=True, array_like=True):
    serial: int = 0  # counts the stream's writes
    write_id: str = ""  # tells a writer whose reply was lost that its write took place
    growth: Growth = Growth(sealed=True)
    pages: tuple[str, ...] = ()
    recent: bytes = b""  # packed cursors, which override those in the pages

    def metadata(self) -> Metadata:
        return {METADATA_NAME: base64.b64encode(msgspec.msgpack.encode(self)).decode()}

    @property
    def fits(self) -> bool:
        return len(self.metadata()[METADATA_NAME]) <= MAX_METADATA_BYTES


class Page(NamedTuple):
    name: str
    cursors: Cursors


def bookmark_in(metadata: Metadata) -> Bookmark:
    """An object without one, such as a copy, is left as it is and tells nothing."""
    if METADATA_NAME not in metadata:
        return Bookmark()
    return msgspec.msgpack.decode(base64.b64decode(metadata[METADATA_NAME]), type=Bookmark)


def pack(cursors: Cursors) -> bytes:
    """Names go as bytes, since a file's name need not be valid Unicode."""
    rows = [(name.encode(errors="surrogateescape"), cursor) for name, cursor in cursors.items()]
    return zlib.compress(msgspec.msgpack.encode(rows)) if rows else b""


def unpack(packed: bytes) -> Cursors:
    rows = msgspec.msgpack.decode(zlib.decompress(packed), type=list[tuple[bytes, Cursor]]) if packed else []
    return {name.decode(errors="surrogateescape"): cursor for name, cursor in rows}


def turn_page(pages: list[Page], name: str, recent: Cursors) -> list[Page]:
    """The pages once `recent` has moved into a new last one."""
    kept = list(pages)
    while kept and len(kept[-1].cursors) < 2 * len(recent):
        recent = kept.pop().cursors | recent
    return [*kept, Page(name, recent)]
