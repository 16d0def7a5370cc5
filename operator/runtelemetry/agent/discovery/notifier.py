"""inotify, reduced to one question: which paths may have changed?"""

import sys
from contextlib import suppress
from posixpath import join

from inotify_simple import INotify, flags

_CHANGES = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO


class Notifier:
    def __init__(self) -> None:
        self._folders: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._inotify = _open_inotify()
        # False once a folder could not be watched. The user's limits on inotify are shared by a whole node.
        self.complete = self._inotify is not None

    def watch(self, path: str, folder: str) -> bool:
        """Whether the watch is new, so that changes may have been missed."""
        if self._inotify is None:
            return False
        try:
            watch = self._inotify.add_watch(path, _CHANGES | flags.ONLYDIR)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False  # the listing that follows finds the same
        except OSError:
            self.complete = False
            return False
        if self._folders.get(watch) == folder:
            return False
        self.forget(folder)
        self._folders[watch], self._watches[folder] = folder, watch
        return True

    def forget(self, folder: str) -> None:
        watch = self._watches.pop(folder, -1)
        # A folder that was renamed keeps its watch, which by now may be filed under the new name.
        if self._inotify is not None and self._folders.get(watch) == folder:
            del self._folders[watch]
            with suppress(OSError):  # it may have gone with the folder
                self._inotify.rm_watch(watch)

    def changes(self) -> set[str] | None:
        """None if the kernel's queue overflowed, so that anything may have changed."""
        paths = set()
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            if event.mask & flags.Q_OVERFLOW:
                return None
            if event.name and (folder := self._folders.get(event.wd)) is not None:
                paths.add(join(folder, event.name))
        return paths

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()


def _open_inotify() -> INotify | None:
    try:
        return INotify() if sys.platform == "linux" else None
    except OSError:
        return None
