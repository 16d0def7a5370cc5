"""S3, and the stores that imitate it.

S3 has no append, but a multipart upload can take an existing object as its first part, if that is 5 MiB
or more. A smaller object therefore grows in a hidden copy that begins with 5 MiB of padding, and each
append publishes the copy's range after the padding. A last part, and so an only part, may be of any size.
"""

import io
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import IO

from runtelemetry.contract.settings import Encryption
from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError, UnsupportedError
from runtelemetry.stores.base import NO_METADATA, Metadata, Stored, carry_on
from runtelemetry.stores.findings import Findings
from runtelemetry.stores.layout import Staging
from runtelemetry.stores.s3_bucket import IF_ABSENT, Body, Bucket
from runtelemetry.stores.s3_errors import is_refusal
from runtelemetry.stores.s3_leftovers import Leftovers
from runtelemetry.stores.s3_probe import Probe
from runtelemetry.stores.s3_upload import Copy
from runtelemetry.stores.s3_writer import Target, Way, Writer, split
from runtelemetry.stores.span import BLOCK_BYTES, Span

MIN_PART_BYTES = 5 * 2**20
# S3 allows 5 GiB, but a store that is silent while it copies that much would seem to be down.
MAX_COPY_BYTES = 2**30
# Sending this much again costs less than the headers of the requests that would avoid it.
RESEND_BYTES = 4096
_SECONDS_BETWEEN_PADS = 24 * 3600

_STAGING = "growing by a stage"
_NO_STAGING = (
    "This store refuses to grow a small object by part copy, "
    "so event objects roll early, and are sent whole at each flush."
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
    def __init__(
        self,
        bucket: str,
        prefix: str,
        endpoint: str,
        staging: Staging,
        *,
        addressing: str = "",
        encryption: Encryption | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._staging, self._clock = staging, clock
        self._bucket = Bucket(bucket, prefix, endpoint, addressing, encryption)
        self._findings = Findings(clock)
        self._leftovers = Leftovers(self._bucket, self._findings)
        self._probe = Probe(self._bucket, staging, self._findings, self._leftovers)
        self._writer = Writer(self._bucket, self._probe, self._findings, self._leftovers)
        self._pad_lock = threading.Lock()
        self._pad_written_at = -math.inf
        self._stages: dict[str, tuple[str, Stored]] = {}  # by key: the tag that it mirrors, and the stage
        self._versioned = False

    def url(self, key: str = "") -> str:
        return self._bucket.url(key)

    def put(
        self, key: str, data: bytes, *, metadata: Metadata = NO_METADATA, create_only: bool = False
    ) -> Stored:
        return self._write(Target(key, metadata, IF_ABSENT if create_only else {}), data)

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
        only_if = {"IfMatch": replacing.tag} if replacing else IF_ABSENT if create_only else {}
        if size <= BLOCK_BYTES:
            data = b"".join(Span(file, 0, size).blocks())
            check()
            return self._write(Target(key, metadata, only_if), data)
        target = Target(key, metadata, only_if, check)
        try:
            return self._write(target, Span(file, 0, size, check))
        except ServiceError:
            check()  # the SDK wraps what a body raises, and the caller is owed its own exception
            raise

    def head(self, key: str) -> Stored | None:
        try:
            found = self._bucket.head(key)
        except DeniedError:
            # Where the right to list is limited to a prefix, a store may deny that a key is missing.
            first, _ = next(self._bucket.listing("list_objects_v2", "Contents", key, MaxKeys=1), ("", {}))
            if first == key or not self._probe.may_read():
                raise
            return None
        return found and self._seen(found)

    def get(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        return b"" if start == end else self._bucket.get(key, start, end)

    def list(self, prefix: str = "") -> Iterator[Stored]:
        return self._bucket.objects(prefix)

    def folders(self, folder: str = "") -> Iterator[str]:
        return self._bucket.folders(folder)

    def delete(self, key: str) -> None:
        with suppress(MissingError):
            self._bucket.call("delete_object", key)

    def append(self, current: Stored, tail: IO[bytes], size: int, metadata: Metadata) -> Stored:
        key = current.key
        target = Target(key, metadata, {"IfMatch": current.tag})
        with self._leftovers.clean_keys.writing(key):
            try:
                grown = self._writer.first_that_works(
                    target, self._ways(current, Span(tail, 0, size), target)
                )
            except UnsupportedError:
                self._probe.doubt_conditions()
                raise
        self._leftovers.discard_version(current)
        if grown.size >= MIN_PART_BYTES:
            self._drop_stage(key)
        return self._seen(grown)

    def keeps_overwritten(self) -> bool:
        return (self._versioned and not self._leftovers.deletes_versions) or self._findings.asked(_STAGING)

    def tidy(self, key: str) -> None:
        self._drop_stage(key)
        if key not in self._leftovers.clean_keys:
            self._leftovers.sweep(key, self._staging.key(key), self._versioned)

    def notes(self) -> tuple[str, ...]:
        return self._findings.shortcomings()

    def requests(self) -> int:
        return self._bucket.requests.total

    def _seen(self, stored: Stored) -> Stored:
        """Every reply shows whether the bucket is versioned, so we need no right to ask."""
        self._versioned = bool(stored.version)
        return stored

    def _write(self, target: Target, body: Body) -> Stored:
        with self._leftovers.clean_keys.writing(target.key, creates=target.only_if == IF_ABSENT):
            return self._seen(self._writer.write(target, body))

    def _ways(self, current: Stored, tail: Span, target: Target) -> Iterator[Way]:
        """The ways to append, best first. Only a small object is sent again, as it is held in memory."""
        if current.size >= MIN_PART_BYTES:
            yield Way("copying itself", lambda: self._writer.assemble(target, self._parts(current, tail)), "")
            return
        if current.size > max(RESEND_BYTES, len(tail) // 64):
            yield Way(_STAGING, lambda: self._append_by_stage(current, tail, target), _NO_STAGING)
        whole = cache(lambda: _Prefixed(self._read(current, 0), tail))
        yield from self._writer.ways_to_send(target, current.size + len(tail), whole)

    def _read(self, stored: Stored, start: int) -> bytes:
        reply = self._bucket.call("get_object", stored.key, **({"Range": f"bytes={start}-"} if start else {}))
        data: bytes = reply["Body"]
        if reply["ETag"] != stored.tag or len(data) != stored.size - start:
            raise ConflictError(f"{self.url(stored.key)} has changed")
        return data

    def _parts(self, source: Stored, tail: Span) -> tuple[Span | Copy, ...]:
        """An object and a tail in parts of one size, but for a smaller last one. R2 takes no others."""
        copies = -(-source.size // MAX_COPY_BYTES)
        step, odd_bytes = divmod(source.size, copies)
        if copies > 1 and not self._probe.copying(source.key, source).keeps_to_range:
            raise UnsupportedError(f"{self.url()} does not copy a range")
        if odd_bytes:
            tail = _Prefixed(self._read(source, source.size - odd_bytes), tail)
        return (*(Copy(source, n * step, (n + 1) * step) for n in range(copies)), *split(tail, step))

    def _append_by_stage(self, current: Stored, tail: Span, target: Target) -> Stored | None:
        key = current.key
        if current.version and not self._leftovers.deletes_versions:
            self._probe.try_deleting_a_version(key)
            if not self._leftovers.deletes_versions:
                return None  # Every state of the stage would be kept, with its 5 MiB of padding.
        with self._leftovers.clean_keys.writing(key):
            # Taken out first: after any failure the stage is in doubt, and is made again.
            mirrored, stage = self._stages.pop(key, ("", None))
            if stage is None or mirrored != current.tag:
                stage = self._new_stage(current)
            if not self._probe.copying(key, stage).keeps_to_range:
                raise UnsupportedError(f"{self.url()} does not copy a range")
            former, stage = (
                stage,
                self._writer.assemble(self._stage(key), self._parts(stage, tail), shared=True),
            )
            self._leftovers.discard_version(former)
            published = self._writer.assemble(target, [Copy(stage, MIN_PART_BYTES, stage.size)], shared=True)
        self._stages[key] = (published.tag, stage)
        return published

    def _stage(self, key: str) -> Target:
        """Another pod on the same folder has the same stage, so each state of it is marked as ours."""
        return Target(self._staging.key(key), {"mark": secrets.token_hex(8)}, {})

    def _new_stage(self, current: Stored) -> Stored:
        target = self._stage(current.key)
        former = self.head(target.key) if current.version else None

        def assemble(pad: Stored) -> Stored:
            return self._writer.assemble(target, [Copy(each, 0, each.size) for each in (pad, current)])

        try:
            stage = assemble(self._find_pad())
        except ServiceError as error:
            # A lifecycle rule may have archived the pad. A fresh one can be copied again.
            if not is_refusal(error) or self._clock() < self._pad_written_at + _SECONDS_BETWEEN_PADS:
                raise
            stage = assemble(self._find_pad(renew=True))
        if former:
            self._leftovers.discard_version(former)
        return stage

    def _find_pad(self, renew: bool = False) -> Stored:
        """All the pods under a prefix share one pad, so only the first of them sends it."""
        with self._pad_lock:
            former = self.head(self._staging.pad)
            if former and former.size == MIN_PART_BYTES and not renew:
                return former
            pad = self._writer.write(
                Target(self._staging.pad, NO_METADATA, {} if former else IF_ABSENT), _Pad()
            )
            self._pad_written_at = self._clock()
        if former:
            self._leftovers.discard_version(former)
        return pad

    def _drop_stage(self, key: str) -> None:
        _, stage = self._stages.pop(key, ("", None))
        if stage:
            self._leftovers.discard(stage)
