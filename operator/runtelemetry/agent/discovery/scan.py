"""The one scan of the watched paths, from which every sink's queue is filled."""

from collections.abc import Callable
from pathlib import Path

from runtelemetry.agent.discovery.exclusions import Exclusions
from runtelemetry.agent.discovery.files import Root, WatchedFile
from runtelemetry.agent.discovery.open_files import OpenFiles
from runtelemetry.agent.discovery.tree import Changes, Tree
from runtelemetry.agent.pipeline.stop import Clock
from runtelemetry.contract.arithmetic import add_omissions
from runtelemetry.contract.record import SinkRecord
from runtelemetry.contract.settings import Settings

SWEEP_ENTRIES_PER_SECOND = 50


def roots(settings: Settings) -> list[Root]:
    paths = dict.fromkeys(settings.paths)
    return [Root(path, f"{path.strip('/')}/" if index else "") for index, path in enumerate(paths)]


def curves_root(settings: Settings) -> str:
    """Where the agent writes the curves that it makes of the console."""
    return f"{settings.state_dir}/curves"


def has_curves(settings: Settings) -> bool:
    return bool(settings.console and settings.console.metrics and settings.identity.speaks_for_run)


class Scan:
    def __init__(self, settings: Settings, clock: Clock, progressed: Callable[[], None]) -> None:
        self.left_out = SinkRecord()  # What lies in the watched paths now, and reaches no sink.
        self.found_anything = self.found_curves = False  # In the watched paths, and of the agent's making.
        self.open_files = OpenFiles()
        self._clock, self._curves_root = clock, curves_root(settings)
        self._scanned_at: float | None = None
        # What the agent itself writes must not come back in, should it lie below a watched path.
        others = [*settings.paths, settings.state_dir, settings.console_dir]
        if settings.storage and settings.storage.url.startswith("file://"):
            others.append(settings.storage.url.removeprefix("file://").partition("/{")[0])
        self._trees = [
            Tree(
                root, Exclusions(settings, root.path, _below(root.path, others)), self.open_files, progressed
            )
            for root in roots(settings) + [Root(curves_root(settings))] * has_curves(settings)
        ]
        self.notes = tuple(
            f"{tree.root.path} is on a FUSE file system ({tree.mount.kind}), where a file may stay invisible "
            "until its writer closes it. Write to a local volume instead."
            for tree in self._trees
            if tree.mount.fuse
        )

    def update(self, everything: bool = False, last: bool = False) -> Changes:
        now = self._clock.now()
        elapsed = None if everything or self._scanned_at is None else now - self._scanned_at
        sweep = None if elapsed is None else round(elapsed * SWEEP_ENTRIES_PER_SECOND) + 1
        self._scanned_at = now
        changes = Changes()
        for tree in self._trees:
            tree.exclusions.last_scan = last
            tree.update(sweep, changes)
            if tree.root.path == self._curves_root:
                self.found_curves |= bool(tree.files)
            else:
                self.found_anything |= bool(tree.files or tree.left_out)
        if changes.left_out:
            entries = [entry for tree in self._trees for entry in tree.left_out.values()]
            self.left_out = SinkRecord(
                written_bytes=sum(entry.omission.bytes for entry in entries),
                dropped=add_omissions(entry.omission for entry in entries if entry.lost),
                skipped=add_omissions(entry.omission for entry in entries if not entry.lost),
            )
        changes.changed = [file for file in changes.changed if self.find(file.name) is file]
        return changes

    def find(self, name: str) -> WatchedFile | None:
        """The latest version of a file that exists."""
        for tree in self._trees:
            if name.startswith(tree.root.prefix) and (file := tree.files.get(name[len(tree.root.prefix) :])):
                return file
        return None

    def files(self) -> list[WatchedFile]:
        return [file for tree in self._trees for file in tree.files.values()]

    def close(self) -> None:
        for tree in self._trees:
            tree.close()
        self.open_files.close()


def _below(root: str, paths: list[str]) -> set[str]:
    top = Path(root).resolve()
    return {str(path.relative_to(top)) for each in paths if top in (path := Path(each).resolve()).parents}
