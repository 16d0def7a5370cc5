"""A round trip to the bucket, in a scratch folder of its own that is then removed."""

import io
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from runtelemetry.cli.check.step import Step, Steps
from runtelemetry.contract.settings import Settings
from runtelemetry.errors import ServiceError
from runtelemetry.stores import Store, Stored, layout, open_store

_DATA = bytes(range(256)) * 32  # This is too much to be sent again, so it grows as an event object does.
_NEW_OBJECTS = "each flush makes a new object"
# For each step: the rights on S3, and those on GCS.
_RIGHTS = {
    "write": ("s3:PutObject", "storage.objects.create"),
    "read": ("s3:GetObject", "storage.objects.get"),
    "list": ("s3:ListBucket", "storage.objects.list"),
    "append": ("s3:PutObject, s3:GetObject and s3:AbortMultipartUpload", "storage.objects.delete"),
    "clean up": (
        "s3:DeleteObject, s3:DeleteObjectVersion and s3:ListBucketVersions",
        "storage.objects.delete",
    ),
}


@dataclass(frozen=True)
class _Scratch(layout.Staging):
    """The whole folder counts as the staging of its own name, so tidying that removes every version in it."""

    def key(self, key: str) -> str:
        return f"{self.folder}/" if key == self.folder else super().key(key)


class _Trip:
    def __init__(self, settings: Settings) -> None:
        storage, identity = settings.storage, settings.identity
        assert storage
        self._storage, self.url = storage, layout.store_url(storage, identity)
        self.scratch = _Scratch(
            f"{layout.staging(storage, identity).folder}/stage/check-{secrets.token_hex(6)}"
        )
        self._key = f"{self.scratch.folder}/object"
        self._store = cache(self._open)
        self._stored: Stored | None = None
        self._path = Path(self.url.removeprefix("file://"), self.scratch.folder)
        self._is_folder = self.url.startswith("file://")
        self._new_folders = [each for each in self._path.parents if self._is_folder and not each.exists()]

    def write(self) -> str:
        self._stored = self._store().put(self._key, _DATA, create_only=True)
        return self.url

    def read(self) -> None:
        if self._store().head(self._key) is None or self._store().get(self._key) != _DATA:
            raise ServiceError("what was written did not come back")

    def list(self) -> None:
        if self._key not in self._keys():
            raise ServiceError("what was written is not listed")

    def append(self) -> str:
        assert self._stored
        self._store().append(self._stored, io.BytesIO(b"more"), 4, {})
        if self._store().get(self._key) != _DATA + b"more":
            raise ServiceError("what was appended did not come back")
        self._store().keeps_overwritten()  # GCS is asked only now, and its answer is among the notes.
        return " ".join(self._store().notes())

    def clean_up(self) -> None:
        if self._is_folder:
            shutil.rmtree(self._path, ignore_errors=True)
            for folder in self._new_folders:
                with suppress(OSError):
                    folder.rmdir()
        elif self._stored:
            self._store().tidy(self._key)
            self._store().tidy(self.scratch.folder)
            try:
                left = self._keys()
            except ServiceError:  # Without the right to list, only the names that we know can go.
                left = (self._key, self.scratch.probe, self.scratch.pad)
            for key in left:
                self._store().delete(key)

    def _keys(self) -> tuple[str, ...]:
        return tuple(each.key for each in self._store().list(f"{self.scratch.folder}/"))

    def _open(self) -> Store:
        storage = self._storage
        return open_store(
            self.url,
            storage.endpoint,
            self.scratch,
            addressing=storage.addressing,
            encryption=storage.encryption,
        )


def steps(settings: Settings) -> Steps:
    trip = _Trip(settings)

    def grant(step: str) -> str:
        rights = dict(zip(("s3", "gs"), _RIGHTS[step], strict=True)).get(trip.url.partition(":")[0])
        return f"Grant {rights}." if rights else "Let this user read and write the folder."

    try:
        if (yield Step("write", trip.write, grant("write"))):
            reads = yield Step("read", trip.read, grant("read"), _NEW_OBJECTS)
            yield Step("list", trip.list, grant("list"), _NEW_OBJECTS)
            if reads:
                yield Step("append", trip.append, grant("append"), _NEW_OBJECTS)
            left = f"staging is left in the bucket, as {trip.url}/{trip.scratch.folder} is now"
            yield Step("clean up", trip.clean_up, grant("clean up"), left)
    finally:  # The user may have interrupted us.
        with suppress(ServiceError):
            trip.clean_up()
