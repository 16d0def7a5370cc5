"""The part of a file that is fit to be sent, and the guard that cancels its upload if the file changes."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from typing import IO

from runtelemetry.agent.discovery.files import Content, WatchedFile
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.position import Position, checksum_of, continues, position_at
from runtelemetry.stores.span import Span

MOST_SNAPSHOT_BYTES = 64 * 2**20
_MOST_PARSED_BYTES = 2**20
_LONGEST_HELD_LINE = 64 * 1024
_LOG_NAME = re.compile(
    r"logs?(?![a-z])|logfile|stdout|stderr|output|\.(txt|out|err)\.|\.[oe]\d+$", re.IGNORECASE
)
_LOOK_SECONDS, _LOOKS = 0.02, 250
# The start of such a file is of no use, and would look like a finished one.
_ONLY_WHOLE = (
    *(".json", ".html", ".xml", ".yaml", ".yml", ".pb", ".pickle", ".pkl", ".npy", ".npz", ".parquet"),
    *(".gz", ".tgz", ".zip", ".tar", ".zst", ".bz2", ".xz", ".png", ".jpg", ".svg", ".pdf", ".mp4"),
    *(".nsys-rep", ".pftrace", ".db", ".sqlite"),
)


class ChangedError(Exception):
    """What was read may be a mixture of two versions, or the trainer has deleted the file."""


class Source:
    def __init__(
        self, file: WatchedFile, content: Content, size: int, may_grow: bool, pause: Callable[[], None]
    ) -> None:
        self.file, self.content, self.size = file, content, size
        self._may_grow, self._pause = may_grow, pause
        self._watched = os.fstat(content.stream.fileno())

    def check(self) -> None:
        self._pause()
        before, now = self._watched, os.fstat(self.content.stream.fileno())
        same = (now.st_size, now.st_mtime_ns) == (before.st_size, before.st_mtime_ns)
        # Holding a large file that the trainer has deleted could fill the trainer's disk.
        deleted = now.st_nlink < min(before.st_nlink, 1) and self.size > _MOST_PARSED_BYTES
        if deleted or not (same or (self._may_grow and now.st_size > before.st_size)):
            raise ChangedError(self.file.name)

    def span(self, start: int, end: int) -> Span:
        return Span(self.content.stream, start, end - start, self.check)

    def checksum(self, start: int, end: int, before: int = 0) -> int:
        for at in range(start, end, MOST_SNAPSHOT_BYTES):
            before = checksum_of(self.content, at, min(end, at + MOST_SNAPSHOT_BYTES), before)
            self.check()
        return before


def whole_lines(content: Content) -> int:
    """How many bytes come before a line that is unfinished. In a binary file, that is all of them."""
    start = max(0, content.size - _LONGEST_HELD_LINE)
    tail = content.read(start, content.size - start)
    newline = tail.rfind(b"\n")
    return content.size if (newline < 0 and start) or b"\0" in tail else start + newline + 1


def fingerprint(content: Content) -> Position:
    return position_at(content, content.size, text=True)


def only_grew(content: Content, before: Position) -> bool:
    return content.size > before.offset and continues(content, before)


def is_useful_unfinished(file: WatchedFile) -> bool:
    return not file.name.lower().endswith(_ONLY_WHOLE)


def may_be_a_log(file: WatchedFile) -> bool:
    """Logs also have names such as workerlog.0 and train.o4711. In doubt, earlier lines are kept."""
    leaf = file.relative.rpartition("/")[2]
    return file.grows or (is_useful_unfinished(file) and bool(_LOG_NAME.search(leaf)))


def snapshot(context: Context, file: WatchedFile) -> tuple[WatchedFile, Content] | None:
    """A copy of a file that is rewritten again and again, as it was just before one of the rewrites began."""
    kept: tuple[WatchedFile, Content] | None = None
    for _ in range(_LOOKS):
        latest, content = file.open()
        with content:
            if kept and latest != kept[0] and not only_grew(content, fingerprint(kept[1])):
                break
            if (not kept or latest != kept[0]) and 0 < content.size <= MOST_SNAPSHOT_BYTES:
                copy = _copy(content, context)
                kept = (
                    (latest, Content(copy, content.size))
                    if file.at(os.fstat(content.stream.fileno())) == latest
                    else None
                )
        context.stop.sleep(_LOOK_SECONDS)
    return kept if kept and _is_sound(*kept) else None


def _copy(content: Content, context: Context) -> IO[bytes]:
    copy = tempfile.TemporaryFile(dir=context.state.folder, buffering=0)  # noqa: SIM115
    content.stream.seek(0)
    shutil.copyfileobj(content.stream, copy)
    return copy


def _is_sound(file: WatchedFile, content: Content) -> bool:
    if file.name.lower().endswith(".json") and content.size <= _MOST_PARSED_BYTES:
        try:
            json.loads(content.read(0, content.size))
        except (ValueError, RecursionError):
            return content.read(content.size - 2, 2) == b"}\n"  # Some write JSON Lines under this ending.
    return True
