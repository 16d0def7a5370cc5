"""One watched path, kept up to date for far less than it costs to walk it.

inotify names what changed on a local disk. Where it cannot (NFS, FUSE, macOS), each pass looks at the
folders' times and at the files that changed last. Behind both, a slow sweep looks at everything in turn.
"""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from runtelemetry.agent.discovery.exclusions import Exclusions
from runtelemetry.agent.discovery.files import Root, WatchedFile, kind_of
from runtelemetry.agent.discovery.mounts import mount_of
from runtelemetry.agent.discovery.notifier import Notifier
from runtelemetry.agent.discovery.open_files import OpenFiles
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import Omission

MAX_ENTRIES = 100_000  # This counts the files and folders of one watched path.
_RESERVED_ENTRIES = 5_000  # These keep a data set in the wrong place from stopping the metrics.
_RECENT_FILES = 256  # Without inotify, each pass looks at this many growing files, and as many others.


@dataclass(slots=True)
class _Folder:
    stamp: tuple[int, int] = (0, 0)  # Its inode and ctime when it was last listed.
    settled: bool = False  # A coarse clock can hide a change, so each stamp gets two listings.
    children: set[str] = field(default_factory=set)


class LeftOut(NamedTuple):
    omission: Omission
    lost: bool


@dataclass
class Changes:
    changed: list[WatchedFile] = field(default_factory=list)
    gone: list[WatchedFile] = field(default_factory=list)
    lost: list[Omission] = field(default_factory=list)  # These were never readable, and now they are gone.
    left_out: bool = False


class Tree:
    def __init__(
        self, root: Root, exclusions: Exclusions, open_files: OpenFiles, progressed: Callable[[], None]
    ) -> None:
        self.root, self.exclusions = root, exclusions
        self.mount = mount_of(root.path)
        self.files: dict[str, WatchedFile] = {}
        self.left_out: dict[str, LeftOut] = {}
        self._open_files, self._progressed = open_files, progressed
        self._folders: dict[str, _Folder] = {}
        self._recent: tuple[dict[str, None], dict[str, None]] = ({}, {})
        self._notifier = Notifier()
        self._sweep: Iterator[str] = iter(())
        self._changes = Changes()
        self._queue: list[str] = []

    def update(self, sweep: int | None, changes: Changes) -> None:
        """Look at what may have changed, and at `sweep` more entries. None means at everything."""
        self._changes = changes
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
            likely.update(self._folders, *self._recent)
        for relative in likely.difference(thorough):
            self._look(relative, relist=False)
        for relative in dict.fromkeys(thorough):
            self._look(relative, relist=True)
        while self._queue:
            self._look(self._queue.pop(), relist=False)
        self._changes = Changes()  # The caller's list must not keep deleted files open through us.

    def close(self) -> None:
        self._notifier.close()

    def _everything(self) -> list[str]:
        return [*self._folders, *self.files, *self.left_out]

    def _look(self, relative: str, relist: bool) -> None:
        parent = self._folders.get(relative.rpartition("/")[0])
        if relative and (parent is None or relative in self.exclusions.elsewhere):
            return
        self._progressed()
        path = f"{self.root.path}/{relative}"  # The root itself may be a link, and "root/" follows it.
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
            self._leave_out(relative, Reason.UNREADABLE, lost=not self.exclusions.by_default(relative))

    def _has_room(self, relative: str, is_folder: bool) -> bool:
        """Whether an entry is worth remembering. One that is past the limit counts against its folder."""
        parent = relative.rpartition("/")[0]
        if parent and self.exclusions.by_default(parent) and not (is_folder or kind_of(relative) == "events"):
            return False
        entries = len(self.files) + len(self._folders) + len(self.left_out) + len(self._queue)
        if entries < MAX_ENTRIES:
            return True
        if entries < MAX_ENTRIES + _RESERVED_ENTRIES and (
            is_folder or kind_of(relative) in ("events", "log")
        ):
            return True
        self._leave_out(parent, Reason.TOO_MANY_FILES, lost=not self.exclusions.by_default(parent))
        return False

    def _take(self, relative: str, path: str, status: os.stat_result, relist: bool) -> None:
        if reason := self.exclusions.reason(relative, status.st_mode):
            self._forget_content(relative)
            # Looking behind a link can be slow, so the sweep leaves the answer as it is.
            if not (relative in self.left_out and reason is Reason.LINK) or self.exclusions.last_scan:
                lost = reason is Reason.LINK and self.exclusions.hides_events(path)
                self._leave_out(relative, reason, status.st_size if stat.S_ISREG(status.st_mode) else 0, lost)
        elif stat.S_ISDIR(status.st_mode):
            if relative in self.files:
                self._forget_content(relative)
            self._list(relative, path, status, relist)
        else:
            known = self.files.get(relative)
            if relative in self._folders or (known and known.grows and known.inode != status.st_ino):
                self._forget_content(relative)
            self._include(relative)
            file = WatchedFile(self.root, relative, kind_of(relative)).at(status)
            # On NFS, a deleted file that is still open would keep the trainer from removing its folder.
            if file.grows and self.mount.local:
                file = self._open_files.hold(file)
            self.files[relative] = file
            self._changes.changed.append(file)
            self._mark_recent(file)

    def _list(self, relative: str, path: str, status: os.stat_result, relist: bool) -> None:
        folder = self._folders.setdefault(relative, _Folder())
        stamp = (status.st_ino, status.st_ctime_ns)
        if stamp == folder.stamp and folder.settled and not relist:
            return
        # The watch comes first, so that nothing falls between it and the listing.
        replaced = self._notifier.watch(path, relative) or stamp[0] != folder.stamp[0]
        self._include(relative)
        if relative and self.exclusions.by_default(relative) > self.exclusions.by_default(
            relative.rpartition("/")[0]
        ):
            self._leave_out(relative, Reason.EXCLUDED)  # It is still searched for event files.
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
        return relative in self.left_out and self.left_out[relative].omission.reason != Reason.EXCLUDED

    def _mark_recent(self, file: WatchedFile) -> None:
        recent = self._recent[file.grows]
        recent.pop(file.relative, None)
        recent[file.relative] = None
        if len(recent) > _RECENT_FILES:
            del recent[next(iter(recent))]

    def _leave_out(self, relative: str, reason: Reason, size: int = 0, lost: bool = False) -> None:
        entry = LeftOut(
            omission(reason, self.root.prefix + relative if relative else self.root.path, size), lost
        )
        if self.left_out.get(relative) != entry:
            self.left_out[relative] = entry
            self._changes.left_out = True

    def _include(self, relative: str) -> None:
        if self.left_out.pop(relative, None):
            self._changes.left_out = True

    def _forget(self, relative: str) -> None:
        if relative and (parent := self._folders.get(relative.rpartition("/")[0])):
            parent.children.discard(relative)
        self._give_up(relative)
        self._forget_content(relative)

    def _give_up(self, relative: str) -> None:
        if (entry := self.left_out.get(relative)) and entry.lost:
            self._changes.lost.append(entry.omission)
        self._include(relative)

    def _forget_content(self, relative: str) -> None:
        doomed = [relative]
        while doomed:
            name = doomed.pop()
            if name != relative:
                self._give_up(name)
            if file := self.files.pop(name, None):
                self._changes.gone.append(file)
                self._recent[file.grows].pop(name, None)
                self._open_files.release(file)
            if folder := self._folders.pop(name, None):
                self._notifier.forget(name)
                doomed += folder.children
