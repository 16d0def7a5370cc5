"""Holds growing files open, so that what a trainer writes just before it deletes one can still be read.

An open file keeps its disk space, which the trainer may be counting on. So deleted files are held only while
they are small, and a large one is let go within a second.
"""

from contextlib import suppress
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from runtelemetry.agent.discovery.files import Handle, WatchedFile, open_below

MOST_HELD = 256  # This many of the files that changed last are held, and as many deleted ones.
MOST_DELETED_BYTES = 32 * 2**20
LOOK_SECONDS = 0.5
_WORTH_WATCHING_BYTES = MOST_DELETED_BYTES // 2


class OpenFiles:
    def __init__(self) -> None:
        self._held: dict[str, WatchedFile] = {}
        self._deleted: WeakKeyDictionary[Handle, int] = WeakKeyDictionary()  # Each maps to its file's size.

    @property
    def need_watching(self) -> bool:
        """Whether so much is held that its deletion cannot wait for the next scan."""
        return (
            sum(file.size for file in self._held.values()) + sum(self._deleted.values())
            > _WORTH_WATCHING_BYTES
        )

    def hold(self, file: WatchedFile) -> WatchedFile:
        """The same version with a handle, if one can be had."""
        known = self._held.pop(file.name, None)
        if known and known.inode == file.inode:
            return self._held.setdefault(file.name, replace(file, handle=known.handle))
        if len(self._held) >= MOST_HELD and (oldest := self._held.pop(next(iter(self._held))).handle):
            oldest.close()
        with suppress(OSError):  # The sinks meet the same error, and account for it.
            handle = Handle(open_below(file.root.path, file.relative))
            if (status := handle.status()) and status.st_ino == file.inode:
                file = self._held[file.name] = replace(file, handle=handle)
        return file

    def release(self, file: WatchedFile) -> None:
        """The file has left its name. It stays open for as long as a sink has a use for it."""
        if (known := self._held.get(file.name)) and known.inode == file.inode:
            del self._held[file.name]
        if file.handle and (status := file.handle.status()):
            self._deleted[file.handle] = 0 if status.st_nlink else status.st_size

    def any_deleted(self) -> bool:
        statuses = (file.handle.status() for file in self._held.values() if file.handle)
        return any(status and not status.st_nlink for status in statuses)

    def let_go(self) -> None:
        """Close the deleted files that are past the limits, the largest first."""
        deleted = sorted(self._deleted.items(), key=lambda item: item[1])
        size = sum(size for _, size in deleted)
        while size > MOST_DELETED_BYTES or len(deleted) > MOST_HELD:
            handle, freed = deleted.pop()
            handle.close()
            del self._deleted[handle]
            size -= freed

    def close(self) -> None:
        for handle in (*self._deleted, *(file.handle for file in self._held.values())):
            if handle:
                handle.close()
