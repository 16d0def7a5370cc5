"""S3, and the stores that imitate it.

S3 has no append, but a multipart upload can take an existing object as its first part, if that is 5 MiB
or more. A smaller object therefore grows in a hidden copy that begins with 5 MiB of padding, and each
append publishes the copy's range after the padding. A last part, and so an only part, may be of any size.
"""

import io
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import IO

from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError, UnsupportedError
from runtelemetry.stores.base import NO_METADATA, Metadata, Stored, carry_on
from runtelemetry.stores.layout import Staging
from runtelemetry.stores.s3_bucket import Bucket, Copy, condition, version_of
from runtelemetry.stores.span import BLOCK_BYTES, Span

MIN_PART_BYTES = 5 * 2**20
PART_BYTES = 32 * 2**20
MAX_PARTS = 10_000
# Sending this much again costs less than the headers of the requests that would avoid it.
RESEND_BYTES = 4096

_NO_CONDITIONS = "This store has no conditional writes, so two pods must not write to one folder at once."
_NO_VERSION_DELETES = (
    "This bucket keeps versions that we cannot delete (s3:DeleteObjectVersion, or an object lock), "
    "so event objects roll early, and one under 5 MiB is sent whole at each flush."
)


class _Pad(Span):
    """Zeros that take no memory."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO(), 0, MIN_PART_BYTES)

    def read_at(self, position: int, size: int) -> bytes:
        return bytes(size)


class _Prefixed(Span):
    """Some bytes, and then a span."""

    def __init__(self, prefix: bytes, rest: Span) -> None:
        super().__init__(io.BytesIO(), 0, len(prefix) + len(rest))
        self._prefix, self._rest = prefix, rest

    def read_at(self, position: int, size: int) -> bytes:
        return self._prefix[position : position + size] or self._rest.read_at(
            position - len(self._prefix), size
        )


class S3Store:
    def __init__(self, bucket: str, prefix: str, endpoint: str, staging: Staging) -> None:
        self._staging = staging
        self._bucket = Bucket(bucket, prefix, endpoint)
        self._pad_lock = threading.Lock()
        self._stages: dict[str, tuple[str, Stored]] = {}  # by key: the tag that it mirrors, and the stage
        self._versioned = False
        self._deletes_versions: bool | None = None

    def url(self, key: str = "") -> str:
        return self._bucket.url(key)

    def put(
        self, key: str, data: bytes, *, metadata: Metadata = NO_METADATA, create_only: bool = False
    ) -> Stored:
        return self._seen(self._bucket.put(key, data, metadata, condition(create_only)))

    def upload(
        self,
        key: str,
        file: IO[bytes],
        size: int,
        *,
        metadata: Metadata = NO_METADATA,
        create_only: bool = False,
        check: Callable[[], None] = carry_on,
    ) -> Stored:
        if size <= BLOCK_BYTES:
            data = b"".join(Span(file, 0, size).blocks())
            check()
            return self.put(key, data, metadata=metadata, create_only=create_only)
        step = max(PART_BYTES, -(-size // MAX_PARTS))
        parts = [Span(file, start, min(step, size - start), check) for start in range(0, size, step)]
        try:
            if len(parts) == 1:
                return self._seen(self._bucket.put(key, parts[0], metadata, condition(create_only)))
            self._abort_uploads(key)
            return self._seen(self._bucket.assemble(key, parts, metadata, condition(create_only), check))
        except ServiceError:
            check()  # the SDK wraps what a body raises, and the caller is owed its own exception
            raise

    def head(self, key: str) -> Stored | None:
        try:
            reply = self._bucket.call("head_object", key)
        except MissingError:
            return None
        metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
        return self._seen(Stored(key, reply["ContentLength"], reply["ETag"], metadata, version_of(reply)))

    def get(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        if start == end:
            return b""
        last = "" if end is None else end - 1
        wanted = {"Range": f"bytes={start}-{last}"} if start or end else {}
        data: bytes = self._bucket.call("get_object", key, **wanted)["Body"]
        return data

    def list(self, prefix: str = "") -> Iterator[Stored]:
        for key, entry in self._bucket.listing("list_objects_v2", "Contents", prefix):
            yield Stored(key, entry["Size"], entry["ETag"])

    def delete(self, key: str) -> None:
        with suppress(MissingError):
            self._bucket.call("delete_object", key)

    def append(self, current: Stored, tail: IO[bytes], size: int, metadata: Metadata) -> Stored:
        key, added, unchanged = current.key, Span(tail, 0, size), {"IfMatch": current.tag}
        try:
            if current.size >= MIN_PART_BYTES:
                grown = self._bucket.assemble(key, [Copy(current), added], metadata, unchanged)
            elif current.size <= max(RESEND_BYTES, size // 64) or not self._can_stage(current):
                grown = self._resend(current, added, metadata)
            else:
                grown = self._append_by_stage(current, added, metadata)
        except MissingError as error:
            raise ConflictError(str(error)) from error
        with suppress(ServiceError):  # the append stands, and a later tidy finds what is left
            self._delete_version(current)
            if grown.size >= MIN_PART_BYTES and key in self._stages:
                self._remove(self._stages.pop(key)[1])
        return self._seen(grown)

    def keeps_overwritten(self) -> bool:
        return self._versioned and not self._deletes_versions

    def tidy(self, key: str) -> None:
        stage_key = self._staging.key(key)
        self._stages.pop(key, None)
        self._abort_uploads(key)
        self._abort_uploads(stage_key)
        with suppress(DeniedError):
            if stage := self.head(stage_key):
                self._remove(stage)
            if self._versioned:
                self._delete_former_versions(key)
                self._delete_former_versions(stage_key, keep_latest=False)
        self._deletes_versions = self._deletes_versions or None  # a refusal may have been a passing one

    def notes(self) -> tuple[str, ...]:
        return (
            *([] if self._bucket.takes_conditions else [_NO_CONDITIONS]),
            *([_NO_VERSION_DELETES] if self._deletes_versions is False else []),
        )

    def _seen(self, stored: Stored) -> Stored:
        """Every reply shows whether the bucket is versioned, so we need no right to ask."""
        self._versioned = bool(stored.version)
        return stored

    def _resend(self, current: Stored, tail: Span, metadata: Metadata) -> Stored:
        unchanged = {"IfMatch": current.tag}
        start = self._bucket.call("get_object", current.key, **unchanged)["Body"]
        return self._bucket.put(current.key, _Prefixed(start, tail), metadata, unchanged)

    def _can_stage(self, current: Stored) -> bool:
        """Not where every state of the stage would be kept, with its 5 MiB of padding."""
        if current.version and self._deletes_versions is None:
            self._delete_version(self.put(self._staging.probe, b""))
        return not current.version or bool(self._deletes_versions)

    def _append_by_stage(self, current: Stored, tail: Span, metadata: Metadata) -> Stored:
        # Taken out first: after any failure the stage is in doubt, and is made again.
        mirrored, stage = self._stages.pop(current.key, ("", None))
        if stage is None or mirrored != current.tag:
            stage = self._new_stage(current)
        stage = self._restage(stage.key, [Copy(stage), tail], stage)
        published = self._bucket.assemble(
            current.key, [Copy(stage, MIN_PART_BYTES)], metadata, {"IfMatch": current.tag}
        )
        self._stages[current.key] = (published.tag, stage)
        return published

    def _new_stage(self, current: Stored) -> Stored:
        key = self._staging.key(current.key)
        with self._pad_lock:
            pad = self._find_pad()
        return self._restage(key, [Copy(pad), Copy(current)], self.head(key) if current.version else None)

    def _restage(self, key: str, parts: Sequence[Span | Copy], former: Stored | None) -> Stored:
        stage = self._bucket.assemble(key, parts, NO_METADATA, {})
        if former:
            self._delete_version(former)
        return stage

    def _find_pad(self) -> Stored:
        """All the pods under a prefix share one pad, so only the first of them sends it."""
        pad = self.head(self._staging.pad)
        if pad and pad.size == MIN_PART_BYTES:
            return pad
        return self._bucket.put(self._staging.pad, _Pad(), NO_METADATA, condition(create_only=pad is None))

    def _remove(self, stored: Stored) -> None:
        if stored.version:
            self._delete_version(stored)
        else:
            self.delete(stored.key)

    def _delete_version(self, stored: Stored) -> None:
        if not stored.version or self._deletes_versions is False:
            return
        try:
            with suppress(MissingError):
                self._bucket.call("delete_object", stored.key, VersionId=stored.version)
            self._deletes_versions = True
        except (DeniedError, UnsupportedError):
            self._deletes_versions = False

    def _delete_former_versions(self, key: str, keep_latest: bool = True) -> None:
        for found, entry in self._bucket.listing("list_object_versions", "Versions", key):
            if found == key and not (keep_latest and entry["IsLatest"]):
                self._delete_version(Stored(key, entry["Size"], entry["ETag"], version=version_of(entry)))

    def _abort_uploads(self, key: str) -> None:
        """One key at a time, since MinIO lists unfinished uploads only for a whole key."""
        with suppress(DeniedError, UnsupportedError):
            for found, entry in self._bucket.listing("list_multipart_uploads", "Uploads", key):
                if found == key:
                    with suppress(ConflictError):
                        self._bucket.call("abort_multipart_upload", key, UploadId=entry["UploadId"])
