"""Writes an object to S3 in the best way that the store allows, and never over one that has changed.

Ways are tried in order. One counts as refused only if it is refused twice, with the object unchanged and a
plain write working in between, and it is remembered as such only if a later way then works.

Where the store does not enforce a write's condition, writers take turns through multipart uploads. Each
begins its own, aborts all others to the key, looks at the object, and only then completes. Of two rivals,
one therefore either sees the other's object, or finds its own upload gone.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import IO, NamedTuple, cast

from runtelemetry.backoff import Backoff
from runtelemetry.errors import ConflictError, DeniedError, ServiceError, UnsupportedError
from runtelemetry.stores.base import Metadata, Stored, carry_on
from runtelemetry.stores.findings import Findings
from runtelemetry.stores.s3_bucket import CRC32C, IF_ABSENT, MD5, Arguments, Body, Bucket, checksums, is_md5
from runtelemetry.stores.s3_errors import is_refusal, status_of
from runtelemetry.stores.s3_leftovers import Leftovers
from runtelemetry.stores.s3_probe import NO_CONDITIONS, NO_COPY_CONDITIONS, Probe
from runtelemetry.stores.s3_upload import Copy, Upload, uploading
from runtelemetry.stores.span import BLOCK_BYTES, Span, md5

PART_BYTES = 32 * 2**20
MAX_PARTS = 10_000
MAX_PUT_BYTES = 5 * 2**30
# A rival that is alive finishes meanwhile. Ceph does not keep an abort and a completion from overlapping.
WAIT_FOR_RIVAL = Backoff(first=1, longest=1)

_NO_PARTS = "This store refuses uploads in parts, so each file goes in one request, and 5 GiB is the most."


class Way(NamedTuple):
    name: str
    write: Callable[[], Stored | None]  # None if the store is known not to allow it
    if_refused: str  # what the user is told


class Target(NamedTuple):
    key: str
    metadata: Metadata
    only_if: Arguments  # nothing, IF_ABSENT, or IfMatch with a tag
    check: Callable[[], None] = carry_on


class Writer:
    def __init__(self, bucket: Bucket, probe: Probe, findings: Findings, leftovers: Leftovers) -> None:
        self._bucket, self._probe, self._findings, self._leftovers = bucket, probe, findings, leftovers

    def write(self, target: Target, body: Body) -> Stored:
        if not target.only_if and len(body) <= PART_BYTES:
            return self._put(target, body, {})
        return self.first_that_works(target, self.ways_to_send(target, len(body), lambda: body))

    def ways_to_send(self, target: Target, size: int, body: Callable[[], Body]) -> list[Way]:
        """The ways to send all of an object. `body` is called only when one of them is taken."""
        name = f"a PUT with {', '.join(target.only_if)}"
        whole = Way(name, lambda: self._put_on_condition(target, body), NO_CONDITIONS)
        in_parts = Way("parts", lambda: self._send_in_parts(target, body()), _NO_PARTS)
        after_a_look = Way("a PUT after a look", lambda: self._put_after_look(target, body), "")
        if size > MAX_PUT_BYTES:
            return [in_parts]
        return [whole, in_parts, after_a_look] if size <= PART_BYTES else [in_parts, whole, after_a_look]

    def first_that_works(self, target: Target, ways: Iterable[Way]) -> Stored:
        refused: dict[Way, ServiceError] = {}
        for way in sorted(ways, key=lambda way: self._findings.lacks(way.name)):
            outcome = self._try_twice(target, way)
            if isinstance(outcome, Stored):
                self._findings.forget(way.name)
                for better in filter(lambda each: each.if_refused, refused):
                    self._findings.refused(better.name, better.if_refused)
                return outcome
            if outcome:
                refused[way] = outcome
        cause = next(iter(refused.values()), None)
        kind = DeniedError if isinstance(cause, DeniedError) else UnsupportedError
        raise kind(f"every way to write {self._bucket.url(target.key)} is refused: {cause}") from cause

    def assemble(self, target: Target, parts: Sequence[Span | Copy], shared: bool = False) -> Stored:
        """Make an object of copies and short bodies. A `shared` source can change while `only_if` holds."""

        def add_parts(upload: Upload) -> None:
            for part in parts:
                if isinstance(part, Span):
                    self._send_beside_copy(upload, part)
                elif shared:
                    self._copy_unchanged(upload, part)
                else:
                    upload.copy(part)

        return self._upload(target, add_parts, by_crc=False)

    def _try_twice(self, target: Target, way: Way) -> Stored | ServiceError | None:
        refusal = None
        for _ in range(2):
            if refusal:
                # Credentials that do not reach the staging folder may still write elsewhere.
                with suppress(*([] if isinstance(refusal, DeniedError) else [DeniedError])):
                    self._probe.write_plainly(target.key)
            try:
                return way.write()
            except ServiceError as error:
                if not is_refusal(error):
                    raise
                if not self._look(target) and isinstance(error, ConflictError):
                    raise
                refusal = error
        if isinstance(refusal, ConflictError) and status_of(refusal) != HTTPStatus.PRECONDITION_FAILED:
            # A rival has aborted our upload or replaced the stage, which says nothing about the store.
            kind = ConflictError if "IfMatch" in target.only_if else ServiceError
            raise kind(f"another pod is writing {self._bucket.url(target.key)}") from None
        return refusal

    def _look(self, target: Target) -> bool:
        """Raise ConflictError unless the condition holds. False if these credentials cannot tell."""
        if not target.only_if:
            return True
        tag = target.only_if.get("IfMatch")
        try:
            found = self._bucket.head(target.key)
        except DeniedError:
            if tag:
                raise
            return False
        if (found and found.tag) != tag:
            raise ConflictError(f"{self._bucket.url(target.key)} {'has changed' if tag else 'exists'}")
        return True

    def _put(self, target: Target, body: Body, only_if: Arguments) -> Stored:
        def send(sums: Arguments) -> Stored:
            return self._bucket.put(target.key, body, target.metadata, {**only_if, **sums})

        if isinstance(body, bytes) and len(body) <= BLOCK_BYTES and only_if in ({}, IF_ABSENT):
            stored = self._bucket.put_quickly(target.key, body, target.metadata, bool(only_if))
            if stored and is_md5(stored.tag, md5(body)):
                return stored
            if stored:  # What is there now is ours, and may be damaged.
                only_if = {}
        return self._probe.put(target.key, body, send)

    def _put_on_condition(self, target: Target, body: Callable[[], Body]) -> Stored | None:
        only_if: Arguments | None = target.only_if
        if tag := target.only_if.get("IfMatch"):
            only_if = self._probe.condition_for_put(target.key, tag)
            if only_if and not self._probe.condition_for_completion(target.key, target.only_if):
                self._stop_rivals(target.key)  # Their completions would not notice this write.
        elif only_if:
            enforced = self._probe.guards_creation()
            if enforced is None:
                self._look(target)
            elif not enforced:
                return None
        return None if only_if is None else self._put(target, body(), only_if)

    def _put_after_look(self, target: Target, body: Callable[[], Body]) -> Stored | None:
        """The last resort, for a store that has neither conditions nor uploads in parts."""
        tag = target.only_if.get("IfMatch")
        if not target.only_if or (tag and self._probe.condition_for_put(target.key, tag)):
            return None
        whole = body()
        self._look(target)
        return self._put(target, whole, {})

    def _send_in_parts(self, target: Target, body: Body) -> Stored:
        kinds, size = self._probe.checksum_for_parts(target.key), len(body)
        step = max(PART_BYTES, -(-size // MAX_PARTS))

        def add_parts(upload: Upload) -> None:
            for part in split(body, step) if isinstance(body, Span) and size else [body]:
                upload.send(part, checksums(part, kinds))

        if size > PART_BYTES:  # An agent that was killed may have left gigabytes.
            self._stop_rivals(target.key)
        return self._upload(target, add_parts, by_crc=CRC32C in kinds)

    def _upload(self, target: Target, add_parts: Callable[[Upload], None], by_crc: bool) -> Stored:
        only_if: Arguments | None
        try:
            only_if = self._probe.condition_for_completion(target.key, target.only_if)
            enforced = only_if is not None
        except DeniedError:  # The credentials may not reach the staging folder, so both means are used.
            only_if, enforced = target.only_if, False
        with uploading(self._bucket, self._leftovers, target.key, target.metadata, by_crc) as upload:
            add_parts(upload)
            if not enforced:
                self._stop_rivals(target.key, but=upload.id)
                self._look(target)
            target.check()
            return upload.complete(only_if or {})

    def _stop_rivals(self, key: str, but: str = "") -> None:
        rivals = [upload for upload in self._leftovers.uploads_to(key) if upload != but]
        if rivals:
            time.sleep(WAIT_FOR_RIVAL.pause(1))
        for upload in rivals:
            self._leftovers.abort(key, upload)

    def _send_beside_copy(self, upload: Upload, part: Span) -> None:
        """Not every store can give a copied part a CRC, so the parts beside one are checked by MD5."""
        sums = checksums(part, (MD5,))
        intact = is_md5(upload.send(part, sums), sums[MD5])  # That saves a probe.
        if not intact and not self._probe.checks_md5(upload.key):
            raise UnsupportedError(f"{self._bucket.url('')} does not check a part")

    def _copy_unchanged(self, upload: Upload, part: Copy) -> None:
        source = Target(part.source.key, {}, {"IfMatch": part.source.tag})

        def copy_on_condition() -> Stored | None:
            if not self._probe.copying(upload.key, part.source).checks_tag:
                return None
            upload.copy(part, part.source.tag)
            return part.source

        def copy_and_look() -> Stored:
            upload.copy(part, then=lambda: self._look(source))
            return part.source

        # SeaweedFS passes the probe, and then refuses the very tag that it gave an object of many parts.
        best = Way("a copy on condition", copy_on_condition, NO_COPY_CONDITIONS)
        self.first_that_works(source, [best, Way("a copy and a look", copy_and_look, "")])


def split(body: Span, step: int) -> list[Span]:
    file = cast(IO[bytes], body)
    return [Span(file, start, min(step, len(body) - start)) for start in range(0, len(body), step)]
