"""Archives each container's whole console in `storage`, from the spool that its relay writes."""

import io
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from posixpath import join
from time import monotonic
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.context import Context
from runtelemetry.contract.settings import Storage
from runtelemetry.errors import ConflictError, DeniedError, UnsupportedError
from runtelemetry.relay import files
from runtelemetry.relay.ledger import notice
from runtelemetry.relay.shapes import COLOURS
from runtelemetry.stores import Store, Stored, layout, pod_store

BATCH_BYTES = 4 * 2**20
PIECE_BYTES = 32 * 2**20
TAIL_BYTES = 16 * 1024
# A flood fills the spool long before the next scan, so we look at it more often.
_LOOK_SECONDS = 1.0
# Where objects cannot grow, each send is a new one. Waiting longer each time keeps their number small.
_PATIENCE_PER_PIECE_SECONDS = 2
_MOST_PATIENCE_SECONDS = 1800

# A piece's metadata: which spool it comes from, and the offset that it reaches there.
_SPOOL_ID, _END = "console-spool", "console-end"
_CANNOT_GROW = (
    "Objects cannot grow here, or may be kept when overwritten, so the console is archived in pieces, less"
    " often as the run goes on."
)
_NO_RELAY = "no relay ran, so there is no console to archive; see the log of the container runtelemetry-relay"
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Cursor(msgspec.Struct, frozen=True):
    offset: int = 0  # of the spool: all before it is archived, or counted as lost
    number: int = 0  # of the piece that is written next
    piece: Stored | None = None  # that piece, if it has begun
    sending_to: int = 0  # where a send ends whose outcome we have not heard


class Spool:
    """One container's spool as it is now. The trainer can write there too, so links are not followed."""

    def __init__(self, folder: Path, finished: bool) -> None:
        self._folder = folder
        # Any other loss shows as a gap before a later segment.
        printed = files.read_counts(str(folder))[0] if finished else 0
        self._segments: list[range] = []
        for start in files.segment_offsets([path.name for path in folder.iterdir()]):
            with suppress(FileNotFoundError):
                self._segments.append(range(start, start + self._path(start).lstat().st_size))
        self.end = max([printed, *(segment.stop for segment in self._segments)])

    def next_kept(self, offset: int) -> int:
        """`offset`, unless the relay had to give up what was there."""
        return next(
            (max(offset, each.start) for each in self._segments if each and each.stop > offset), self.end
        )

    def read(self, offset: int, most: int) -> bytes:
        """Up to the next gap."""
        parts = []
        for segment in self._segments:
            if offset in segment and most:
                descriptor = os.open(self._path(segment.start), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                try:
                    parts.append(
                        os.pread(descriptor, min(most, segment.stop - offset), offset - segment.start)
                    )
                finally:
                    os.close(descriptor)
                offset, most = offset + len(parts[-1]), most - len(parts[-1])
        return b"".join(parts)

    def free(self, offset: int) -> None:
        """The newest segment stays: the relay may still be writing to it."""
        for segment in self._segments[:-1]:
            if segment.stop <= offset:
                self._path(segment.start).unlink(missing_ok=True)

    def _path(self, start: int) -> Path:
        return self._folder / files.segment_name(start)


class ConsoleArchive:
    def __init__(self, context: Context, storage: Storage) -> None:
        self._context = context
        self._storage = storage
        self._cursors = context.state.load("cursors", dict[str, Cursor]) or {}
        # Without a cluster, a later run may have this folder in the bucket but a new spool.
        self._spool_id = context.state.load("spool", str) or uuid4().hex
        context.state.save("spool", self._spool_id)
        self._opened: Store | None = None
        self._can_grow = True
        self._sent_at: dict[str, float] = {}

    def flush(self) -> float | None:
        draining = self._context.stop.draining
        folders = self._folders()
        spools = {folder.name: Spool(folder, finished=draining) for folder in folders}
        self._report_pending(spools)
        for container, spool in spools.items():
            if draining or self._is_due(container, spool):
                # The relay may give up a segment as we read it. The next look finds the gap.
                with suppress(FileNotFoundError):
                    self._catch_up(container, spool, spools)
        if not draining:
            return _LOOK_SECONDS
        if not folders:
            self._context.tally.note(_NO_RELAY)
        for container, cursor in self._cursors.items():
            if cursor.piece:
                self._advance(container, self._closed(cursor))
        return None

    @property
    def _store(self) -> Store:
        if self._opened is None:
            identity = self._context.settings.identity
            self._opened = pod_store(self._storage, identity)
            self._context.tally.locate(self._opened.url(layout.console_folder(self._storage, identity)))
        return self._opened

    def _folders(self) -> list[Path]:
        paths = sorted(Path(self._context.settings.console_dir).glob("*"))
        return [path for path in paths if path.is_dir() and not path.is_symlink()]

    def _cursor(self, container: str) -> Cursor:
        return self._cursors.get(container) or Cursor()

    def _report_pending(self, spools: dict[str, Spool]) -> None:
        waiting = {name: spool.end - self._cursor(name).offset for name, spool in spools.items()}
        waiting = {name: size for name, size in waiting.items() if size > 0}
        self._context.tally.pending(len(waiting), sum(waiting.values()), waiting)

    def _is_due(self, container: str, spool: Spool) -> bool:
        cursor = self._cursor(container)
        if container not in self._sent_at or spool.end - cursor.offset >= BATCH_BYTES:
            return True
        patience = (
            0 if self._can_grow else min(cursor.number * _PATIENCE_PER_PIECE_SECONDS, _MOST_PATIENCE_SECONDS)
        )
        seconds = max(self._context.settings.flush_seconds, self._context.reply().limits.min_flush_seconds)
        return monotonic() - self._sent_at[container] >= max(seconds, patience)

    def _catch_up(self, container: str, spool: Spool, spools: dict[str, Spool]) -> None:
        while self._cursor(container).offset < spool.end:
            self._context.stop.check()
            self._context.give_way()
            self._send(container, spool)
            self._sent_at[container] = monotonic()
            self._report_pending(spools)
            spool.free(self._cursor(container).offset)

    def _send(self, container: str, spool: Spool) -> None:
        """One request's worth. It may only correct the cursor, after an earlier send with no reply."""
        cursor = self._cursor(container)
        start = spool.next_kept(cursor.offset)
        # A send that is repeated covers the same bytes, so that it does not matter which try got through.
        most = cursor.sending_to - start if cursor.sending_to > start else BATCH_BYTES
        data = spool.read(start, most)
        end, lost = start + len(data), start - cursor.offset
        body = b"\n" + notice(f"{lost} bytes of the console are missing here") + data if lost else data
        # A full batch is worth an object of its own, which also spares GCS a second write within a second.
        if cursor.piece and (len(data) == BATCH_BYTES or cursor.piece.size >= PIECE_BYTES):
            cursor = self._closed(cursor)
        is_repeat = bool(cursor.sending_to)
        cursor = replace(cursor, sending_to=cursor.sending_to or end)
        self._advance(container, cursor)

        key = layout.console_key(self._storage, self._context.settings.identity, container, cursor.number)
        try:
            cursor = self._write(key, cursor, body, end)
        except ConflictError:
            cursor = self._as_found(key, cursor, is_repeat)
        if cursor.offset > (before := self._cursor(container).offset):
            lost = lost if cursor.offset == end else 0
            self._context.tally.sent(1, cursor.offset - before - lost)
            if lost:
                self._context.tally.dropped("spoolFull", container, lost)
        self._advance(container, cursor)

    def _write(self, key: str, cursor: Cursor, body: bytes, end: int) -> Cursor:
        metadata = {_SPOOL_ID: self._spool_id, _END: str(end)}
        if cursor.piece is None:
            piece = self._store.put(key, body, metadata=metadata, create_only=True)
        else:
            try:
                piece = self._store.append(cursor.piece, io.BytesIO(body), len(body), metadata)
            except (DeniedError, UnsupportedError):
                self._stop_growing()
                return Cursor(cursor.offset, cursor.number + 1)
        if self._store.keeps_overwritten():
            self._stop_growing()
        return Cursor(end, cursor.number, piece) if self._can_grow else Cursor(end, cursor.number + 1)

    def _as_found(self, key: str, cursor: Cursor, is_repeat: bool) -> Cursor:
        """The piece is not as we left it. Mostly a send got through and its reply did not."""
        try:
            piece = self._store.head(key)
        except DeniedError:
            return Cursor(cursor.sending_to if is_repeat else cursor.offset, cursor.number + 1)
        if (
            piece
            and piece.metadata.get(_SPOOL_ID) == self._spool_id
            and int(piece.metadata[_END]) > cursor.offset
        ):
            return Cursor(int(piece.metadata[_END]), cursor.number, piece)
        return Cursor(cursor.offset, cursor.number + 1)

    def _closed(self, cursor: Cursor) -> Cursor:
        if cursor.piece is None or cursor.sending_to:
            return cursor
        self._store.tidy(cursor.piece.key)
        return Cursor(cursor.offset, cursor.number + 1)

    def _stop_growing(self) -> None:
        self._can_grow = False
        self._context.tally.note(_CANNOT_GROW)

    def _advance(self, container: str, cursor: Cursor) -> None:
        self._cursors[container] = cursor
        self._context.state.save("cursors", self._cursors)


def create(context: Context) -> ConsoleArchive:
    assert context.settings.storage is not None
    return ConsoleArchive(context, context.settings.storage)


def last_lines(store: Store, console_folder: str = "", count: int = 20) -> dict[str, list[str]]:
    """The end of each container's archive, safe to print, for a listing and a ranged read or two each."""
    pieces = defaultdict(list)
    for piece in store.list(join(console_folder, "")):
        pieces[piece.key.rpartition("/")[0].rpartition("/")[2]].append(piece)
    return {container: _tail(store, each)[-count:] for container, each in pieces.items()}


def _tail(store: Store, pieces: list[Stored]) -> list[str]:
    tail = b""
    for piece in reversed(pieces[-2:]):
        if wanted := min(piece.size, TAIL_BYTES - len(tail)):
            tail = store.get(piece.key, piece.size - wanted, piece.size) + tail
    lines = COLOURS.sub("", tail.decode(errors="replace")).split("\n")
    if len(tail) == TAIL_BYTES and len(lines) > 2:
        del lines[0]  # It lacks its beginning.
    # As on a terminal, only the last frame of a bar remains.
    shown = (_UNPRINTABLE.sub("", line.rstrip().rpartition("\r")[2]) for line in lines)
    return [line for line in shown if line.strip()]
