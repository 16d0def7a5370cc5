"""A watched file as the scan last saw it, and the one safe way to open it."""

import errno
import os
import re
import stat
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

# A "log" is a *.jsonl file below logs/. Whatever is neither that nor an event file is an artifact.
Kind = Literal["events", "log", "artifact"]

_LOG_NAME = re.compile(r"\.jsonl([.-][0-9][0-9_.T-]*)?$")  # rotated ones too
_NOT_RECORDS = (".json", ".jsonl", ".txt", ".csv", ".gz", ".tgz", ".zip", ".tar", ".zst", ".md5", ".crc")


class Root(msgspec.Struct, frozen=True):
    """A watched path."""

    path: str
    prefix: str = ""  # before its files' names: "" for the first watched path, "mnt/out/" for a later one


class WatchedFile(msgspec.Struct, frozen=True, gc=False):
    """One version of a regular file. Any change to the file makes a value that compares unequal."""

    root: Root
    relative: str  # below the root: what globs are matched against
    kind: Kind
    size: int
    modified_ns: int
    changed_ns: int  # ctime, so that a chmod gives an unreadable file another try
    inode: int

    @property
    def name(self) -> str:
        """Unique among all the watched paths: the key for cursors, and the path at the destination."""
        return self.root.prefix + self.relative

    @property
    def folder(self) -> str:
        """The folder part of `name`, or "": for an event file, TensorBoard's run."""
        return self.name.rpartition("/")[0]

    @property
    def path(self) -> Path:
        return Path(self.root.path, self.relative)

    def is_version(self, status: os.stat_result) -> bool:
        seen = (self.changed_ns, self.modified_ns, self.size, self.inode)
        return seen == (status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino)

    def open(self) -> BinaryIO:
        return open_below(self.root.path, self.relative)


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
    if relative.startswith("logs/") and _LOG_NAME.search(leaf):
        return "log"
    return "artifact"


def watched_file(root: Root, relative: str, status: os.stat_result) -> WatchedFile:
    return WatchedFile(
        root,
        relative,
        kind_of(relative),
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
        status.st_ino,
    )
