"""A file while it is being sent."""

import os
from collections.abc import Callable
from typing import BinaryIO

import google_crc32c

from runtelemetry.agent.sinks.artifacts.naming import digest
from runtelemetry.agent.sinks.artifacts.timing import holds_lines
from runtelemetry.agent.sources.files import WatchedFile
from runtelemetry.stores.span import Span

_LONGEST_HELD_LINE = 64 * 1024


class ChangedError(Exception):
    """What was read may be a mixture of two versions."""


def version_of(file: WatchedFile, size: int) -> str:
    """Without ctime, which a kubelet changes on every file when it mounts a volume again."""
    return digest(file.name, file.inode, file.modified_ns, size)


class Source:
    def __init__(self, file: WatchedFile, stream: BinaryIO, settled: bool, pause: Callable[[], None]) -> None:
        """Of a file that has not `settled`, only whole lines are taken."""
        self.file, self.stream = file, stream
        self.size = file.size if settled else self._end_of_last_line()
        self.version = version_of(file, self.size)
        self._may_grow, self._pause = holds_lines(file), pause

    def check(self) -> None:
        self._pause()
        now = os.fstat(self.stream.fileno())
        same = (now.st_size, now.st_mtime_ns) == (self.file.size, self.file.modified_ns)
        if now.st_ino != self.file.inode or not (same or (self._may_grow and now.st_size > self.file.size)):
            raise ChangedError(self.file.name)

    def span(self, start: int, end: int) -> Span:
        return Span(self.stream, start, end - start, self.check)

    def checksum(self, start: int, end: int, before: int = 0) -> int:
        for block in self.span(start, end).blocks():
            before = google_crc32c.extend(before, block)
        return before

    def _end_of_last_line(self) -> int:
        start = max(0, self.file.size - _LONGEST_HELD_LINE)
        newline = os.pread(self.stream.fileno(), self.file.size - start, start).rfind(b"\n")
        return self.file.size if newline < 0 and start else start + newline + 1
