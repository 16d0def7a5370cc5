"""A folder as a store. Objects are plain files; their metadata lies in the staging folder."""

import fcntl
import io
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError
from runtelemetry.stores.base import NO_METADATA, Metadata, Stored, carry_on
from runtelemetry.stores.layout import OURS, Staging, digest
from runtelemetry.stores.span import Span


class _Label(msgspec.Struct, omit_defaults=True):
    """Writing this commits an append. If the file is shorter than `size`, the rest is in the tail file."""

    size: int
    metadata: dict[str, str]
    inode: int = 0  # A label that is written ahead holds as soon as this file has taken the object's name.


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise DeniedError(str(error)) from error
    except FileNotFoundError as error:
        raise MissingError(str(error)) from error
    except OSError as error:
        raise ServiceError(str(error)) from error


class FolderStore:
    def __init__(self, root: Path, staging: Staging) -> None:
        self._root = root
        self._staging_key = staging.key
        self._staging = (root / staging.key("")).parent
        self._drafts = self._staging / "drafts"  # Apart from the labels, so that finding a draft is quick.

    def url(self, key: str = "") -> str:
        return f"file://{self._root / key}"

    def put(
        self, key: str, data: bytes, *, metadata: Metadata = NO_METADATA, create_only: bool = False
    ) -> Stored:
        return self.upload(key, io.BytesIO(data), len(data), metadata=metadata, create_only=create_only)

    def upload(
        self,
        key: str,
        file: IO[bytes],
        size: int,
        *,
        metadata: Metadata = NO_METADATA,
        create_only: bool = False,
        replacing: Stored | None = None,
        check: Callable[[], None] = carry_on,
    ) -> Stored:
        path, draft = self._path(key), self._drafts / f"{digest(key)}.{secrets.token_hex(8)}"
        try:
            for block in Span(file, 0, size, check).blocks() if size else (b"",):
                with _translated():  # The read stays outside, since what `check` raises is the caller's own.
                    self._drafts.mkdir(parents=True, exist_ok=True)
                    with draft.open("ab") as out:
                        out.write(block)
            check()
            with self._locked():
                if replacing and not (path.is_file() and self._settled(key).tag == replacing.tag):
                    raise ConflictError(f"{self.url(key)} has changed")
                return self._publish(key, path, draft, _Label(size, dict(metadata)), create_only)
        finally:
            if os.path.lexists(draft):
                draft.unlink(missing_ok=True)

    def head(self, key: str) -> Stored | None:
        with _translated():
            if not self._path(key).is_file():
                return None
            if not self._staging.exists():  # We have never written here, and may not be allowed to.
                return self._stored(key, NO_METADATA)
        with self._locked():
            return self._settled(key)

    def get(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        with _translated(), self._path(key).open("rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def list(self, prefix: str = "") -> Iterator[Stored]:
        with _translated():
            keys = sorted(self._keys("".join(prefix.rpartition("/")[:2]), prefix))
            return iter([self._stored(key, NO_METADATA) for key in keys])

    def folders(self, folder: str = "") -> Iterator[str]:
        with _translated(), suppress(FileNotFoundError, NotADirectoryError):
            return iter(sorted(each.name for each in self._path(folder).iterdir() if each.is_dir()))
        return iter(())

    def delete(self, key: str) -> None:
        with self._locked():
            self._path(key).unlink(missing_ok=True)
            self._aside(key, "label").unlink(missing_ok=True)

    def append(self, current: Stored, tail: IO[bytes], size: int, metadata: Metadata) -> Stored:
        """Write in place, since a local TensorBoard keeps the file open and would miss a new one."""
        key = current.key
        with self._locked():
            if not self._path(key).is_file() or self._settled(key).tag != current.tag:
                raise ConflictError(f"{self.url(key)} has changed")
            with self._aside(key, "tail").open("wb") as out:
                out.writelines(Span(tail, 0, size).blocks())
            self._write_label(key, _Label(current.size + size, dict(metadata)))
            return self._settled(key)

    def keeps_overwritten(self) -> bool:
        return False

    def tidy(self, key: str) -> None:
        with _translated():
            for draft in self._drafts.glob(f"{digest(key)}.*"):
                draft.unlink(missing_ok=True)

    def requests(self) -> int:
        return 0

    def notes(self) -> tuple[str, ...]:
        return ()

    def _path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise ServiceError(f"{key!r} would leave {self.url()}")
        return self._root / key

    def _aside(self, key: str, purpose: str) -> Path:
        return self._root / f"{self._staging_key(key)}.{purpose}"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep out other threads and processes, such as the pod that this one replaces."""
        with _translated():
            self._staging.mkdir(parents=True, exist_ok=True)
            with (self._staging / "lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

    def _keys(self, folder: str, prefix: str) -> Iterator[str]:
        """`folder` is a key with a slash at its end, or empty."""
        if f"/{folder}".endswith(f"/{OURS}/{self._staging.name}/"):
            return
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._path(folder)) as entries:
            for entry in list(entries):
                if (key := folder + entry.name).startswith(prefix):
                    yield from self._keys(f"{key}/", prefix) if entry.is_dir() else (key,)

    def _stored(self, key: str, metadata: Metadata) -> Stored:
        status = self._path(key).stat()
        return Stored(key, status.st_size, f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}", metadata)

    def _publish(self, key: str, path: Path, draft: Path, label: _Label, create_only: bool) -> Stored:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._write_label(key, label)  # It goes first, so that a kill leaves no object without it.
            draft.replace(path)
        elif create_only:
            raise ConflictError(f"{self.url(key)} exists")
        elif label.metadata:
            label.inode = draft.stat().st_ino
            self._aside(key, "next-label").write_bytes(msgspec.json.encode(label))
            draft.replace(path)
            self._promote_label(key)
        else:
            draft.replace(path)
            self._write_label(key, label)
        return self._stored(key, label.metadata)

    def _write_label(self, key: str, label: _Label) -> None:
        if not label.metadata and not self._aside(key, "tail").exists():
            self._aside(key, "label").unlink(missing_ok=True)
            return
        draft = self._aside(key, "next-label")
        draft.write_bytes(msgspec.json.encode(label))
        draft.replace(self._aside(key, "label"))

    def _promote_label(self, key: str) -> None:
        """Finish an overwrite. A kill may have come between the new content and its label."""
        ahead = self._aside(key, "next-label")
        with suppress(FileNotFoundError, msgspec.DecodeError):
            if msgspec.json.decode(ahead.read_bytes(), type=_Label).inode == self._path(key).stat().st_ino:
                ahead.replace(self._aside(key, "label"))

    def _settled(self, key: str) -> Stored:
        """The object, after finishing an append that is committed and not yet wholly written."""
        self._promote_label(key)
        label_path, tail_path = self._aside(key, "label"), self._aside(key, "tail")
        label = _Label(0, {})
        if label_path.exists():
            label = msgspec.json.decode(label_path.read_bytes(), type=_Label)
        if tail_path.exists():
            missing = max(0, label.size - self._path(key).stat().st_size)
            with tail_path.open("rb") as tail, self._path(key).open("ab") as out:
                out.writelines(Span(tail, tail_path.stat().st_size - missing, missing).blocks())
            tail_path.unlink()
        return self._stored(key, label.metadata)
