"""Local copies of runs' objects, which all of a user's viewers share.

runs/DIGEST/DIGEST        an object's bytes; since both names are digests, no key can lead elsewhere
runs/DIGEST/DIGEST.tag    the state of the object that those bytes are of
runs/DIGEST/used          its time is the run's last use, and a viewer holds a hard link to it meanwhile
viewers/NAME/             one viewer's links; they are removed once nobody holds the lock in it
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtelemetry.agent.discovery.files import kind_of
from runtelemetry.errors import ServiceError
from runtelemetry.stores import Store, Stored
from runtelemetry.stores.layout import digest

BLOCK_BYTES = 8 * 2**20
_OVERLAP_BYTES = 256  # So much is read again, to see that an event file has only grown.

Advance = Callable[[int], None]  # It is told of each number of bytes that arrive, and may raise to cancel.


def default_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (home if home.is_absolute() else Path.home() / ".cache") / "runtelemetry"


class CachedRun:
    def __init__(self, folder: Path, store: Store) -> None:
        self.folder, self.store = folder, store

    def path(self, key: str) -> Path:
        return self.folder / digest(key)

    def is_current(self, stored: Stored) -> bool:
        with suppress(FileNotFoundError):
            path = self.path(stored.key)
            return path.with_suffix(".tag").read_text() == stored.tag and path.stat().st_size == stored.size
        return False

    def missing_bytes(self, stored: Stored) -> int:
        if self.is_current(stored):
            return 0
        return max(0, stored.size - _size(self.path(stored.key)) * (kind_of(stored.key) == "events"))

    @contextmanager
    def updating(self) -> Iterator[None]:
        """`update` may be called only within this, since another viewer may have the same run."""
        with _locked(self.folder / "lock"):
            yield

    def update(self, stored: Stored, advance: Advance) -> None:
        """An event file grows in place, since TensorBoard keeps it open. Any other change is a new file."""
        if self.is_current(stored):
            return
        path = self.path(stored.key)
        path.with_suffix(".tag").unlink(missing_ok=True)
        if not (kind_of(stored.key) == "events" and self._extend(path, stored, advance)):
            draft = path.with_suffix(".draft")
            draft.write_bytes(b"")
            self._append(draft, stored, advance)
            draft.replace(path)
        path.with_suffix(".tag").write_text(stored.tag)

    def _extend(self, path: Path, stored: Stored, advance: Advance) -> bool:
        # The copy is longer than the object if another viewer has seen a later listing.
        if not (common := min(_size(path), stored.size)):
            return False
        start = max(0, common - _OVERLAP_BYTES)
        data = self.store.get(stored.key, start, min(stored.size, common + BLOCK_BYTES))
        with path.open("r+b") as file:
            file.seek(start)
            if file.read(common - start) != data[: common - start]:
                return False
            advance(file.write(data[common - start :]))
        self._append(path, stored, advance)
        return True

    def _append(self, path: Path, stored: Stored, advance: Advance) -> None:
        with path.open("ab") as file:
            while (start := file.tell()) < stored.size:
                if not (data := self.store.get(stored.key, start, min(stored.size, start + BLOCK_BYTES))):
                    raise ServiceError(f"{self.store.url(stored.key)} shrank while it was read")
                advance(file.write(data))


class Cache:
    """One viewer's use of the cache. Close it, to remove the viewer's folder."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._runs, self._viewers, self._lock = folder / "runs", folder / "viewers", folder / "lock"
        self._most_bytes = most_bytes
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with _locked(self._lock):
            self._runs.mkdir(exist_ok=True)
            self._viewers.mkdir(exist_ok=True)
            self.viewer = Path(tempfile.mkdtemp(prefix="", dir=self._viewers))
            self._alive = (self.viewer / "lock").open("wb")
            fcntl.flock(self._alive, fcntl.LOCK_EX)

    def close(self) -> None:
        with _locked(self._lock):
            for pin in self.viewer.glob("*.used"):
                pin.touch()
            shutil.rmtree(self.viewer, ignore_errors=True)
        self._alive.close()

    def take(self, store: Store, endpoint: str) -> CachedRun:
        """The run stays in the cache until it is released."""
        run = CachedRun(self._runs / digest(f"{endpoint} {store.url()}"), store)
        with _locked(self._lock), suppress(FileExistsError):
            run.folder.mkdir(exist_ok=True)
            (run.folder / "used").touch()
            self._pin(run).hardlink_to(run.folder / "used")
        return run

    def release(self, run: CachedRun) -> None:
        self._pin(run).unlink(missing_ok=True)

    def make_room(self, wanted: int) -> int:
        """Remove the runs that were used longest ago, until `wanted` bytes fit. Returns how many do."""
        with _locked(self._lock):
            for viewer in self._viewers.iterdir():
                with suppress(OSError), _locked(viewer / "lock", fcntl.LOCK_NB):
                    shutil.rmtree(viewer)  # Its process was killed.
            sizes = {run: sum(map(_size, run.iterdir())) for run in self._runs.glob("*/")}
            room = self._most_bytes - sum(sizes.values())
            for _, run in sorted((used, run) for run in sizes if (used := _unused_since(run)) is not None):
                if room < wanted:
                    shutil.rmtree(run)
                    room += sizes[run]
        return room

    def _pin(self, run: CachedRun) -> Path:
        return self.viewer / f"{run.folder.name}.used"


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[None]:
    with path.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | flags)
        yield


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _unused_since(run: Path) -> float | None:
    with suppress(FileNotFoundError):
        status = (run / "used").stat()
        return status.st_mtime if status.st_nlink == 1 else None
    return 0
