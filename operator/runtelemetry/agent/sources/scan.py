"""The one scan of the watched paths, from which every sink's feed is filled."""

import time
from pathlib import Path
from typing import Protocol

from runtelemetry.agent.omissions import summed
from runtelemetry.agent.sources.files import Root, WatchedFile
from runtelemetry.agent.sources.tree import Tree
from runtelemetry.contract.record import Omission
from runtelemetry.contract.settings import Settings
from runtelemetry.templates import any_of

SWEEP_ENTRIES_PER_SECOND = 50
_LOSSES = ("unreadable", "too many files")


class Listener(Protocol):
    def offer(self, file: WatchedFile) -> None: ...

    def withdraw(self, file: WatchedFile, renamed: bool = False) -> None: ...


class Scan:
    def __init__(self, settings: Settings, listener: Listener) -> None:
        self.dropped: tuple[Omission, ...] = ()
        self.skipped: tuple[Omission, ...] = ()
        self.found_anything = False
        self._listener = listener
        self._scanned_at: float | None = None
        paths = list(dict.fromkeys(settings.paths))
        # What the agent itself writes must not come back in, should it lie below a watched path.
        ours = [settings.state_dir, settings.console_dir]
        if settings.storage and settings.storage.url.startswith("file://"):
            ours.append(settings.storage.url.removeprefix("file://").partition("/{")[0])
        excluded = any_of(settings.exclude)
        self._trees = [
            Tree(Root(path, f"{path.strip('/')}/" if index else ""), excluded, _below(path, paths + ours))
            for index, path in enumerate(paths)
        ]
        self.notes = tuple(
            f"{tree.root.path} is on a FUSE file system ({tree.mount.kind}), where a file may stay invisible "
            "until its writer closes it. Write to a local volume instead."
            for tree in self._trees
            if tree.mount.fuse
        )

    def update(self, everything: bool = False) -> None:
        now = time.monotonic()
        elapsed = None if everything or self._scanned_at is None else now - self._scanned_at
        sweep = None if elapsed is None else round(elapsed * SWEEP_ENTRIES_PER_SECOND) + 1
        self._scanned_at = now
        for tree in self._trees:
            changes = tree.update(sweep)
            arrivals = {(file.inode, file.modified_ns) for file in changes.changed} if changes.gone else ()
            for file in changes.gone:
                self._listener.withdraw(file, renamed=(file.inode, file.modified_ns) in arrivals)
            for file in changes.changed:
                if file.relative in tree.files:
                    self._listener.offer(file)
            self.found_anything |= bool(tree.files or tree.left_out)
            if changes.left_out:
                self._sum_left_out()

    def close(self) -> None:
        for tree in self._trees:
            tree.close()

    def _sum_left_out(self) -> None:
        sums = summed(entry for tree in self._trees for entry in tree.left_out.values())
        self.dropped = tuple(entry for entry in sums if entry.reason in _LOSSES)
        self.skipped = tuple(entry for entry in sums if entry.reason not in _LOSSES)


def _below(root: str, paths: list[str]) -> set[str]:
    top = Path(root).resolve()
    return {str(path.relative_to(top)) for each in paths if top in (path := Path(each).resolve()).parents}
