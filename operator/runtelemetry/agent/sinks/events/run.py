"""Carries one run folder's event files into its stream, a bounded piece at a time."""

import io
import re
import secrets
import tempfile
import threading
from dataclasses import dataclass, field
from typing import IO

from runtelemetry.agent.context import Context
from runtelemetry.agent.sinks.events.blind_stream import BlindStream
from runtelemetry.agent.sinks.events.bookmark import Cursors
from runtelemetry.agent.sinks.events.stream import Stream, Write
from runtelemetry.agent.sinks.events.thinning import Thinning
from runtelemetry.agent.sources.event_tail import Batch, EventTail
from runtelemetry.agent.sources.files import WatchedFile

MAX_WRITE_BYTES = 30 * 2**20
IN_MEMORY_BYTES = 2**20  # a larger write waits on disk

# Reading is bound by the interpreter, so runs that read at once would only multiply the memory.
_READING = threading.Lock()
_NUMBER = re.compile(r"[0-9]+")
_STEP_AT, _STEP_FIELD = 9, b"\x10"  # in an Event, just after the wall time


@dataclass
class _Piece:
    """What one write holds: to be accounted for once it is known to have taken place."""

    id: str = field(default_factory=lambda: secrets.token_hex(6))
    batches: list[Batch] = field(default_factory=list)
    records: int = 0
    size: int = 0
    thinned: int = 0
    last_step: int | None = None
    full: bool = False

    def add(self, spool: IO[bytes], payloads: list[bytes], data: bytes) -> None:
        spool.write(data)
        self.records += len(payloads)
        self.size += len(data)
        steps = (step for payload in reversed(payloads) if (step := _step(payload)) is not None)
        self.last_step = next(steps, self.last_step)


class Run:
    def __init__(self, context: Context, stream: Stream | BlindStream, thinning: Thinning) -> None:
        self.stream = stream
        self.last_step: int | None = None
        self._context, self._thinning = context, thinning
        self._tail = EventTail(context)
        self._in_step = False  # whether we know where the stream stands
        self._last_id = ""
        self._in_doubt: _Piece | None = None
        self._unwritten: Cursors = {}  # moved past thinned or damaged records, which is worth no request
        self._files_read: set[str] = set()
        self._has_disk = True

    @property
    def unsettled(self) -> bool:
        """Whether there is work to do even if no file has changed."""
        return not self._in_step or (self._context.stop.draining and self._thinning.holds_points)

    def advance(self, files: list[WatchedFile]) -> bool:
        """Make at most one write. Returns whether more is waiting."""
        if not self._in_step:
            self.catch_up()
        self._in_step = False
        with self._spool() as spool:
            with _READING:
                piece = self._read(sorted(files, key=_writing_order), spool)
            moved = self._unwritten | {
                batch.file.name: batch.stretch.cursor for batch in piece.batches if not batch.closes
            }
            if piece.size:
                self._thinning.prepare(self._last_id, piece.id)
                self._in_doubt = piece
                self.stream.write(Write(piece.id, spool, piece.size, moved, piece.size >= MAX_WRITE_BYTES))
                self._in_doubt, self._last_id = None, piece.id
        self._unwritten = {} if piece.size else moved
        self._account(piece)
        self._in_step = True
        return piece.full

    def catch_up(self) -> None:
        """Learn where the stream stands, and forget whatever was read beyond that."""
        ours = {name: self.stream.cursors.get(name) for name in self._files_read}
        last_id = self.stream.load()
        piece, self._in_doubt = self._in_doubt, None
        if piece and piece.id == last_id:
            self._account(piece)
        elif self._last_id and all(self.stream.cursors.get(name) == at for name, at in ours.items()):
            self._thinning.carry_over(self._last_id, last_id)
        self._thinning.resume(last_id)
        self._tail.cursors = dict(self.stream.cursors)
        self._last_id, self._unwritten, self._in_step = last_id, {}, True

    def _spool(self) -> IO[bytes]:
        if not self._has_disk:
            return io.BytesIO()
        return tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(self._context.state.folder))

    def _read(self, files: list[WatchedFile], spool: IO[bytes]) -> _Piece:
        piece = _Piece()
        limit = MAX_WRITE_BYTES if self._has_disk else IN_MEMORY_BYTES
        for batch in (batch for file in files for batch in self._tail.batches(file)):
            self._files_read.add(batch.file.name)
            self._spooling(piece, spool, *self._thinning.kept(batch.stretch))
            piece.batches.append(batch._replace(stretch=batch.stretch._replace(payloads=[], data=b"")))
            self._context.tally.progressed()
            if piece.size >= limit:
                piece.full = True
                break
        if self._context.stop.draining and not piece.full:
            self._spooling(piece, spool, *self._thinning.release())
        piece.thinned = self._thinning.take_thinned()
        return piece

    def _spooling(self, piece: _Piece, spool: IO[bytes], payloads: list[bytes], data: bytes) -> None:
        try:
            piece.add(spool, payloads, data)
            spool.flush()
        except OSError:
            self._has_disk = False  # a full disk is when the data most needs to leave
            raise

    def _account(self, piece: _Piece) -> None:
        tally = self._context.tally
        if piece.size:
            self.last_step = self.last_step if piece.last_step is None else piece.last_step
            tally.sent(piece.records, piece.size, self.last_step)
        if piece.thinned:
            tally.skipped("thinned", count=piece.thinned)
        for batch in piece.batches:
            self._tail.commit(batch)


def _writing_order(file: WatchedFile) -> str:
    """Names hold a timestamp and a counter, which writers do not pad."""
    return _NUMBER.sub(lambda number: f"{len(number[0]):03}{number[0]}", file.name)


def _step(payload: bytes) -> int | None:
    """Read the varint directly: protobuf would take a tenth of the agent's memory."""
    if not payload.startswith(_STEP_FIELD, _STEP_AT):
        return None
    step = 0
    for place, byte in enumerate(payload[_STEP_AT + 1 : _STEP_AT + 10]):
        step |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return step
    return None
