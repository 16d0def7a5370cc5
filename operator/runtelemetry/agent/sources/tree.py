"""One watched path, kept up to date for far less than it costs to walk it.

inotify names what changed on a local disk. Where it cannot (NFS, FUSE, macOS), each pass looks at the
folders' times and at the files that changed last. Behind both, a slow sweep looks at everything in turn.
"""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from runtelemetry.agent.omissions import omission
from runtelemetry.agent.sources.files import Root, WatchedFile, kind_of, watched_file
from runtelemetry.agent.sources.mounts import mount_of
from runtelemetry.agent.sources.notifier import Notifier
from runtelemetry.contract.record import Omission

MAX_ENTRIES = 100_000  # files and folders, in one watched path
_RESERVED_ENTRIES = 5_000  # beyond that, so that a data set in the wrong place does not stop the metrics
_HOT_FILES = 256  # of those that grow, and as many of the rest


@dataclass(slots=True)
class _Folder:
    stamp: tuple[int, int] = (0, 0)  # inode and ctime, when last listed
    settled: bool = False  # listed twice with this stamp: a coarse clock can hide a change behind the first
    children: set[str] = field(default_factory=set)


@dataclass
class Changes:
    changed: list[WatchedFile] = field(default_factory=list)
    gone: list[WatchedFile] = field(default_factory=list)
    left_out: bool = False


class Tree:
    def __init__(self, root: Root, excluded: Callable[[str], bool], elsewhere: set[str]) -> None:
        """`elsewhere` holds the relative paths that are not this tree's business, such as another tree."""
        self.root = root
        self.mount = mount_of(root.path)
        self.files: dict[str, WatchedFile] = {}
        self.left_out: dict[str, Omission] = {}
        self._excluded, self._elsewhere = excluded, elsewhere
        self._folders: dict[str, _Folder] = {}
        self._hot: tuple[dict[str, None], dict[str, None]] = ({}, {})
        self._notifier = Notifier()
        self._sweep: Iterator[str] = iter(())
        self._changes = Changes()
        self._queue: list[str] = []

    def update(self, sweep: int | None) -> Changes:
        """Look at what may have changed, and at `sweep` more entries. None means at everything."""
        self._changes = Changes()
        notified = self._notifier.changes()
        if sweep is None or notified is None:
            thorough = self._everything()
        else:
            thorough = list(islice(self._sweep, sweep))
            if len(thorough) < sweep:
                self._sweep = iter(self._everything())
                thorough += islice(self._sweep, sweep - len(thorough))
        likely = {"", *(notified or ())}
        if not (self.mount.local and self._notifier.complete):
            likely.update(self._folders, *self._hot)
        for relative in likely.difference(thorough):
            self._look(relative, relist=False)
        for relative in dict.fromkeys(thorough):
            self._look(relative, relist=True)
        while self._queue:
            self._look(self._queue.pop(), relist=False)
        return self._changes

    def close(self) -> None:
        self._notifier.close()

    def _everything(self) -> list[str]:
        return [*self._folders, *self.files, *self.left_out]

    def _look(self, relative: str, relist: bool) -> None:
        parent = self._folders.get(relative.rpartition("/")[0])
        if relative and (parent is None or relative in self._elsewhere):
            return
        path = f"{self.root.path}/{relative}"  # the root itself may be a link, and "root/" follows it
        try:
            status = os.lstat(path)
            known = self.files.get(relative)
            if known and known.is_version(status):
                return
            if relative and parent and relative not in parent.children:
                if not self._has_room(relative, stat.S_ISDIR(status.st_mode)):
                    return
                parent.children.add(relative)
            self._take(relative, path, status, relist)
        except (FileNotFoundError, NotADirectoryError):
            self._forget(relative)
        except OSError:
            # What is known of it stays, since a file server's trouble usually passes.
            if relative and parent:
                parent.children.add(relative)
            self._leave_out(relative, "unreadable")

    def _has_room(self, relative: str, is_folder: bool) -> bool:
        """If not, that is noted against the folder above."""
        entries = len(self.files) + len(self._folders) + len(self.left_out) + len(self._queue)
        if entries < MAX_ENTRIES:
            return True
        if entries < MAX_ENTRIES + _RESERVED_ENTRIES and (is_folder or kind_of(relative) != "artifact"):
            return True
        self._leave_out(relative.rpartition("/")[0], "too many files")
        return False

    def _take(self, relative: str, path: str, status: os.stat_result, relist: bool) -> None:
        is_folder = stat.S_ISDIR(status.st_mode)
        if reason := self._reason_to_skip(relative, status.st_mode):
            self._forget_content(relative)
            self._leave_out(relative, reason, status.st_size if stat.S_ISREG(status.st_mode) else 0)
        elif is_folder:
            if relative in self.files:
                self._forget_content(relative)
            self._list(relative, path, status, relist)
        else:
            if relative in self._folders:
                self._forget_content(relative)
            self._include(relative)
            file = self.files[relative] = watched_file(self.root, relative, status)
            self._changes.changed.append(file)
            self._heat(file)

    def _reason_to_skip(self, relative: str, mode: int) -> str:
        if stat.S_ISLNK(mode):
            return "link"
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            return "special file"
        # rsync's unfinished copy of an event file would pass for a second event file.
        unfinished_copy = relative.rpartition("/")[2].startswith(".events.out.tfevents")
        return "excluded" if relative and (unfinished_copy or self._excluded(relative)) else ""

    def _list(self, relative: str, path: str, status: os.stat_result, relist: bool) -> None:
        folder = self._folders.setdefault(relative, _Folder())
        stamp = (status.st_ino, status.st_ctime_ns)
        if stamp == folder.stamp and folder.settled and not relist:
            return
        # The watch comes first, so that nothing falls between it and the listing.
        replaced = self._notifier.watch(path, relative) or stamp[0] != folder.stamp[0]
        self._include(relative)
        prefix = relative and f"{relative}/"
        missing = set(folder.children)
        with os.scandir(path) as entries:
            for entry in entries:
                child = prefix + entry.name
                if child in missing:
                    missing.remove(child)
                    if replaced or self._may_be_replaced(child, entry):
                        self._queue.append(child)
                elif self._has_room(child, entry.is_dir(follow_symlinks=False)):
                    self._queue.append(child)
        for child in missing:
            self._forget(child)
        folder.stamp, folder.settled = stamp, stamp == folder.stamp

    def _may_be_replaced(self, relative: str, entry: os.DirEntry[str]) -> bool:
        """As far as a listing tells, which costs no request to a file server."""
        if known := self.files.get(relative):
            return known.inode != entry.inode()
        return relative in self.left_out and self.left_out[relative].reason != "excluded"

    def _heat(self, file: WatchedFile) -> None:
        hot = self._hot[file.kind == "artifact"]
        hot.pop(file.relative, None)
        hot[file.relative] = None
        if len(hot) > _HOT_FILES:
            del hot[next(iter(hot))]

    def _leave_out(self, relative: str, reason: str, size: int = 0) -> None:
        entry = omission(reason, self.root.prefix + relative if relative else self.root.path, size)
        if self.left_out.get(relative) != entry:
            self.left_out[relative] = entry
            self._changes.left_out = True

    def _include(self, relative: str) -> None:
        if self.left_out.pop(relative, None):
            self._changes.left_out = True

    def _forget(self, relative: str) -> None:
        if relative and (parent := self._folders.get(relative.rpartition("/")[0])):
            parent.children.discard(relative)
        self._include(relative)
        self._forget_content(relative)

    def _forget_content(self, relative: str) -> None:
        doomed = [relative]
        while doomed:
            name = doomed.pop()
            if name != relative:
                self._include(name)
            if file := self.files.pop(name, None):
                self._changes.gone.append(file)
                self._hot[file.kind == "artifact"].pop(name, None)
            if folder := self._folders.pop(name, None):
                self._notifier.forget(name)
                doomed += folder.children
