"""A watched file as the scan last saw it, and the one safe way to open it."""

import errno
import os
import re
import stat
import threading
from functools import cached_property
from pathlib import Path
from typing import IO, BinaryIO, Literal, Self

import msgspec

# A "log" is a *.jsonl file below logs/, and "text" is any other file of lines. These two, event files and the
# console only grow. An "artifact" is whatever else there is, and may change in any way.
Kind = Literal["events", "log", "text", "console", "artifact"]

HEAD_BYTES = 24  # In an event file, these hold the first header and the time at which it was opened.

PROFILE_PATH = re.compile(r"(?:(?P<folder>.*)/)?plugins/profile/(?P<session>[^/]+)/[^/]+", re.DOTALL)
_TEXT_NAME = re.compile(
    r"(\.(?:log|txt|csv|tsv|jsonl|ndjson|out|err)|stdout|stderr)(?P<rotated>[.-][0-9][0-9_.T-]*)?\Z",
    re.IGNORECASE,
)
_NOT_RECORDS = (".json", ".jsonl", ".txt", ".csv", ".gz", ".tgz", ".zip", ".tar", ".zst", ".md5", ".crc")


class Content:
    """An open file. Readers see it only through `read`, so it may as well be in a bucket."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.stream, self.size = stream, size

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self.stream.fileno(), length, offset)

    @cached_property
    def head(self) -> bytes:
        return self.read(0, min(self.size, HEAD_BYTES))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()


class Handle:
    """Keeps a file readable after it is deleted. It closes when nothing refers to it any more."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._lock = stream, threading.Lock()

    def open(self) -> BinaryIO | None:
        with self._lock:
            return (
                None if self._stream.closed else os.fdopen(os.dup(self._stream.fileno()), "rb", buffering=0)
            )

    def status(self) -> os.stat_result | None:
        with self._lock:
            return None if self._stream.closed else os.fstat(self._stream.fileno())

    def close(self) -> None:
        with self._lock:
            self._stream.close()

    __del__ = close


class Root(msgspec.Struct, frozen=True):
    """A watched path."""

    path: str
    prefix: str = ""  # It stands before its files' names: "" for the first path, "mnt/out/" for a later one.


class WatchedFile(msgspec.Struct, frozen=True, gc=False):
    """One version of a regular file. Any change to the file makes a value that compares unequal."""

    root: Root
    relative: str  # The path below the root, which globs are matched against.
    kind: Kind
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0  # This is the ctime, so that a chmod gives an unreadable file another try.
    inode: int = 0
    handle: Handle | None = None

    @property
    def name(self) -> str:
        """Unique among all the watched paths: the key for positions, and the path at the destination."""
        return self.root.prefix + self.relative

    @property
    def folder(self) -> str:
        """The folder part of `name`, or "". For an event file, this is what TensorBoard calls a run."""
        return self.name.rpartition("/")[0]

    @property
    def family(self) -> str:
        return family_of(self.name, self.kind)

    @property
    def grows(self) -> bool:
        return self.kind != "artifact"

    @property
    def is_text(self) -> bool:
        return self.kind in ("log", "text")

    @property
    def version(self) -> str:
        """It leaves out the ctime, which a kubelet changes on every file when it mounts a volume again."""
        return f"{self.inode:x}.{self.modified_ns:x}.{self.size:x}"

    @property
    def path(self) -> Path:
        return Path(self.root.path, self.relative)

    def is_version(self, status: os.stat_result) -> bool:
        seen = (self.changed_ns, self.modified_ns, self.size, self.inode)
        return seen == (status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino)

    def at(self, status: os.stat_result) -> "WatchedFile":
        """The version that `status` describes."""
        times = status.st_mtime_ns, status.st_ctime_ns
        return WatchedFile(
            self.root, self.relative, self.kind, status.st_size, *times, status.st_ino, self.handle
        )

    def open(self, deleted: bool = False) -> tuple["WatchedFile", Content]:
        """The file as it is now. Once it is `deleted`, its name may be another file's."""
        stream = self.handle.open() if self.handle else None
        if stream is None and deleted:
            raise FileNotFoundError(errno.ENOENT, "No longer held open", self.name)
        stream = stream or open_below(self.root.path, self.relative)
        status = os.fstat(stream.fileno())
        return self.at(status), Content(stream, status.st_size)


def open_below(root: str, relative: str) -> BinaryIO:
    """Open a regular file, unbuffered. No link below `root` is followed, not even one made since the scan."""
    *folders, leaf = relative.split("/")
    parent = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            child = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            parent = child
        if not stat.S_ISREG(os.stat(leaf, dir_fd=parent, follow_symlinks=False).st_mode):
            raise FileNotFoundError(errno.ENOENT, "No longer a regular file", relative)
        descriptor = os.open(leaf, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    finally:
        os.close(parent)
    return os.fdopen(descriptor, "rb", buffering=0)


def kind_of(relative: str) -> Kind:
    leaf = relative.rpartition("/")[2]
    if "tfevents" in leaf and not leaf.endswith(_NOT_RECORDS):
        return "events"
    if not (ending := _TEXT_NAME.search(leaf)):
        return "artifact"
    return "log" if relative.startswith("logs/") and ending[1].lower() == ".jsonl" else "text"


def family_of(name: str, kind: Kind) -> str:
    """What the files of one curve or one log share: their folder, or the log's name before any rotation."""
    if kind == "events":
        return name.rpartition("/")[0]
    ending = _TEXT_NAME.search(name)
    return name[: ending.end(1)] if ending else name


def is_for_tensorboard(file: WatchedFile) -> bool:
    return file.kind == "events" or PROFILE_PATH.fullmatch(file.name) is not None
