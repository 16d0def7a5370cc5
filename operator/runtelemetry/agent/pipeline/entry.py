"""What a queue remembers of one file's content, and how it knows that content again under any name."""

from contextlib import suppress

import msgspec

from runtelemetry.agent.discovery.files import Content, Kind, WatchedFile, family_of
from runtelemetry.agent.pipeline.position import START, Position, continues
from runtelemetry.contract.reasons import Reason


class Entry(msgspec.Struct, array_like=True, gc=False):
    kind: Kind
    inode: int = 0
    size: int = 0  # How much of the file the ledger has counted as written.
    seen: Position = START  # For a growing file, this fingerprints those bytes.
    position: Position = START  # All before it is delivered, skipped or lost.
    version: str = ""  # The last version that needed nothing more.
    loss: Reason | None = None  # Why the rest counts as lost, unless the file changes or returns.
    gone_at: float = 0
    stored_at: str = ""  # The key of the object that holds the file's first bytes.
    resending: bool = False  # The destination has lost the file, whatever its bookmarks say.
    detail: bytes = b""  # The sink's own.
    # The fields below are not saved.
    key: str = ""  # The file's name. Once it is gone, a NUL and a random ending follow.
    file: WatchedFile | None = None  # The version that waits.
    since: float = 0
    changed_at: float = 0

    @property
    def name(self) -> str:
        return self.key.partition("\0")[0]

    @property
    def reached(self) -> Position:
        """The position with its fingerprint. A sink of whole files keeps only the offset."""
        return (
            self.seen
            if not self.position.head and self.seen.offset == self.position.offset
            else self.position
        )

    @property
    def unsent(self) -> int:
        return self.size - self.position.offset


SAVED_FIELDS = Entry.__struct_fields__.index("key")


def lineage(name: str, kind: Kind) -> str:
    """Event files of one folder may begin alike, so only a log is looked for under its other names."""
    return name if kind == "events" else family_of(name, kind)


def agrees(content: Content, entry: Entry) -> bool:
    if entry.kind in ("log", "text"):
        return continues(content, entry.seen)
    # An event file may be cut short while it is copied again, or have holes that are filled later.
    return _alike_but_for_holes(entry.seen.head, content.head)


def _alike_but_for_holes(old: bytes, new: bytes) -> bool:
    return all(was == now or not (was and now) for was, now in zip(old, new, strict=False))


def _holds_all_that_was_seen(content: Content, entry: Entry) -> bool:
    seen = entry.seen
    end = content.read(seen.offset - len(seen.anchor), len(seen.anchor))
    is_long_enough = content.size >= seen.offset
    return (
        is_long_enough and _alike_but_for_holes(seen.anchor, end) and continues(content, entry.position, True)
    )


def is_found_in(file: WatchedFile, former: Entry) -> bool:
    if file.grows != (former.kind != "artifact"):
        return False
    if not file.grows:
        return former.name == file.name or (former.inode, former.size) == (file.inode, file.size)
    with suppress(OSError), file.open()[1] as content:
        # A deleted file's inode may pass to a sibling that begins alike.
        is_same = former.name == file.name or file.is_text or _holds_all_that_was_seen(content, former)
        return bool(former.size) and is_same and agrees(content, former)
    return False
