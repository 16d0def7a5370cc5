"""Writes what the agent reads: the spool, checkpoint records and the trainer's exit. See `files`.

Nothing here raises when the disk is full or gone. What could not be kept is counted instead.
"""

import os
from contextlib import suppress
from time import time

from runtelemetry.relay import checkpoints, files
from runtelemetry.relay.pieces import Cutter

SEGMENT_BYTES = 4 * 1024 * 1024
MAX_SEGMENTS = 16
MAX_CHECKPOINT_BYTES = 16 * 1024 * 1024


class Spool:
    """The latest of the console, in segments named by their offset. So a gap says how much was lost."""

    def __init__(self, folder: str, offset: int) -> None:
        self._folder = folder
        self._segment: int | None = None
        self._room = 0
        self.offset = offset
        self.lost_bytes = 0  # that this relay could not keep until storage had them
        # A restarted container carries on where its last relay stopped.
        with suppress(OSError):
            for start in self._segments()[-1:]:
                self.offset = max(offset, start + os.stat(self._path(start)).st_size)
        self.first_offset = self.offset

    def append(self, data: bytes) -> None:
        try:
            if self._segment is None or self._room <= 0:
                self._segment = self._begin_segment()
            written = os.write(self._segment, data)
        except OSError:
            written = 0
        self.lost_bytes += len(data) - written
        self.offset += len(data)
        self._room = self._room - len(data) if written == len(data) else 0

    def _begin_segment(self) -> int:
        if self._segment is not None:
            full, self._segment = self._segment, None
            os.close(full)
        # The newest lines are the ones that explain a failure, so the oldest give way.
        # On a full disk that also makes room for them.
        for start in self._segments()[: 1 - MAX_SEGMENTS]:
            with suppress(FileNotFoundError):
                end = start + os.stat(self._path(start)).st_size
                os.unlink(self._path(start))
                self.lost_bytes += max(0, end - max(start, files.read_archived(self._folder)))
        self._room = SEGMENT_BYTES
        return _open_to_append(self._path(self.offset))

    def _segments(self) -> list[int]:
        return files.segment_offsets(os.listdir(self._folder))

    def _path(self, offset: int) -> str:
        return f"{self._folder}/{files.segment_name(offset)}"


class Recorder:
    """Sees all that the trainer prints, whatever the throttle makes of it."""

    def __init__(self, folder: str, *, find_checkpoints: bool) -> None:
        self._folder = folder
        self._find_checkpoints = find_checkpoints
        # Only whole lines are recorded, so that one stream never breaks into a line of the other.
        self._cutters = (Cutter(), Cutter())
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
        printed, self._lost_checkpoints, self.shown_bytes = files.read_counts(folder)
        self._spool = Spool(folder, printed)
        self._saved: tuple[int, int, int] | None = None
        self.save_counts()
        files.note_life(folder, time(), self._spool.offset)

    def record(self, stream: int, chunk: bytes) -> None:
        self._keep(self._cutters[stream].whole_pieces(chunk))

    def save_counts(self) -> None:
        counts = (self._spool.offset, self._lost_checkpoints, self.shown_bytes)
        if counts != self._saved:
            with suppress(OSError):
                files.write_counts(self._folder, *counts)
                self._saved = counts

    def describe_archive(self) -> str:
        """What is known to be true of the archive, in words that follow a count of held lines."""
        spool, archived = self._spool, files.read_archived(self._folder)
        if spool.lost_bytes:
            return f"{spool.lost_bytes} bytes of the console could not be kept for storage, and are lost"
        if not spool.first_offset < archived <= spool.offset:
            return "storage has acknowledged none of the console yet"
        if archived < spool.offset:
            return f"storage has the console but for its last {spool.offset - archived} bytes"
        return "they are archived in storage"

    def finish(self, code: int, at: float, stopped: bool = False) -> None:
        for cutter in self._cutters:
            self._keep(cutter.take_tail())
        self.save_counts()
        files.note_life(self._folder, at, self._spool.offset, code, stopped)

    def _keep(self, lines: bytes) -> None:
        if lines:
            self._spool.append(lines)
        if self._find_checkpoints:
            for record in checkpoints.records(lines):
                if not (record and self._append_checkpoint(record)):
                    self._lost_checkpoints += 1

    def _append_checkpoint(self, record: bytes) -> bool:
        try:
            with open(_open_to_append(f"{self._folder}/{files.CHECKPOINTS}"), "ab", buffering=0) as file:
                size = file.tell()
                if size + len(record) <= MAX_CHECKPOINT_BYTES and file.write(record) == len(record):
                    return True
                file.truncate(size)  # Half a record would spoil the next one too.
        except OSError:
            pass
        return False


def _open_to_append(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
