"""Asks a store which checks it enforces, by sending it wrong ones on a scratch object.

A store that refuses a feature shows that on the real request. One that ignores it shows nothing, and would
store damaged data or overwrite another pod's. So each check is tried here before anything relies on it.
A question is asked when its answer is first needed, and an outage leaves it open.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, TypeVar

from runtelemetry.errors import ConflictError, DeniedError, ServiceError
from runtelemetry.stores.base import NO_METADATA, Stored
from runtelemetry.stores.findings import Findings
from runtelemetry.stores.layout import Staging
from runtelemetry.stores.s3_bucket import CRC32C, IF_ABSENT, MD5, Arguments, Body, Bucket, checksums
from runtelemetry.stores.s3_errors import is_refusal, status_of
from runtelemetry.stores.s3_leftovers import VERSION_DELETES, Leftovers
from runtelemetry.stores.s3_upload import Copy, Upload, uploading

T = TypeVar("T")
Kinds = tuple[str, ...]  # of checksum
Spelling = Callable[[str], str]  # of a tag in a condition

# MD5 of this much takes about as long as asking whether the much cheaper CRC32C would do.
WORTH_ASKING_BYTES = 2**20

_BODY, _OTHER_BODY = b"probe", b"other"
_WRONG_TAG = f'"{"0" * 32}"'
_SPELLINGS: tuple[Spelling, ...] = (str, lambda tag: tag.strip('"'))
_CHECKSUM, _PUT_MATCH, _COMPLETE_MATCH = "checksum", "If-Match on a PUT", "If-Match on completion"

NO_CONDITIONS = (
    "This store has no conditional writes for some requests, so those take turns by another means, which "
    "costs more requests. Without s3:ListBucketMultipartUploads, two pods must not write to one folder."
)
NO_COPY_CONDITIONS = "This store cannot be relied on for conditions on a part copy, so a look follows each."
_ONLY_MD5 = "This store does not check CRC32C, so data is checked by MD5, which takes more CPU."
_NO_CHECKSUM = "This store checks neither CRC32C nor MD5, so damage on the way to it would go unnoticed."
_NO_RANGES = "This store does not copy a range of an object, so a small one is sent whole at each flush."
_ONLY_CRC = "This store does not check MD5, so an object cannot grow by part copy."


class Copying(NamedTuple):
    keeps_to_range: bool
    checks_tag: bool


class _Scratch:
    """An object to try things on."""

    def __init__(self, bucket: Bucket, leftovers: Leftovers, key: str) -> None:
        self.key = key
        self.written: list[Stored] = []
        self._bucket, self._leftovers = bucket, leftovers
        self._accepted: Kinds = (MD5,)

    def reset(self) -> None:
        """Write it in the plainest way. If this raises, the store's refusals just now mean nothing."""
        for kind in (MD5, CRC32C):  # An object lock demands one of them.
            self._accepted = (kind,)
            if not _refusal(partial(self.put, {})):
                return
        self._accepted = ()
        self.put({})

    def refusal(self, request: Callable[[], object]) -> ServiceError | None:
        """The store's refusal, if it comes both before and after a plain write that works."""
        if not _refusal(request):
            return None
        self.reset()
        return _refusal(request)

    def fails_condition(self, request: Callable[[], object]) -> bool:
        """Whether the store says that the request's condition does not hold."""
        refusal = _refusal(request)
        if refusal and status_of(refusal) != HTTPStatus.PRECONDITION_FAILED:
            self.reset()
            refusal = _refusal(request)
        return status_of(refusal) == HTTPStatus.PRECONDITION_FAILED

    def put(self, only_if: Arguments, sums: Arguments | None = None) -> None:
        sums = checksums(_BODY, self._accepted) if sums is None else sums
        self.written.append(self._bucket.put(self.key, _BODY, NO_METADATA, {**only_if, **sums}))

    def put_as_part(self, only_if: Arguments, sums: Arguments | None = None) -> None:
        sums = checksums(_BODY, (MD5,) if MD5 in self._accepted else ()) if sums is None else sums
        with self.uploading(by_crc=CRC32C in sums) as upload:
            upload.send(_BODY, sums)
            self.written.append(upload.complete(only_if))

    def uploading(self, by_crc: bool = False) -> AbstractContextManager[Upload]:
        return uploading(self._bucket, self._leftovers, self.key, NO_METADATA, by_crc)


class Probe:
    """Each method takes the key whose write needs the answer. The scratch object is part of its staging."""

    def __init__(self, bucket: Bucket, staging: Staging, findings: Findings, leftovers: Leftovers) -> None:
        self._bucket, self._staging, self._findings, self._leftovers = bucket, staging, findings, leftovers
        self._hashed_twice = 0  # bytes
        self._reads = False

    def write_plainly(self, key: str) -> None:
        """Raises unless the store takes writes just now."""
        with self._scratch(key) as scratch:
            scratch.reset()

    def try_deleting_a_version(self, key: str) -> None:
        """Have `Leftovers` find out whether it can, unless it has lately."""
        if not self._findings.lacks(VERSION_DELETES):
            self.write_plainly(key)

    def put(self, key: str, body: Body, send: Callable[[Arguments], T]) -> T:
        """Call `send` with the checksums for a PUT. Until it is known which one counts, that is both."""
        both = (CRC32C, MD5)
        self._hashed_twice += len(body)
        if self._findings.asked(_CHECKSUM) or self._hashed_twice > WORTH_ASKING_BYTES:
            self._hashed_twice = 0
            return send(checksums(body, self._checksum(key, both)))
        try:
            return send(checksums(body, both))
        except ServiceError as error:
            if not is_refusal(error) or (kinds := self._checksum_after(error, key, both)) == both:
                raise
        return send(checksums(body, kinds))

    def checksum_for_parts(self, key: str) -> Kinds:
        def ask(scratch: _Scratch) -> tuple[Kinds, str]:
            return ((CRC32C,), "") if _checks(scratch, scratch.put_as_part, CRC32C) else ((MD5,), _ONLY_MD5)

        kinds = self._checksum(key, (MD5,))
        with suppress(DeniedError):
            return self._answer("checksum of a part", key, ask) if CRC32C in kinds else kinds
        return (MD5,)

    def checks_md5(self, key: str) -> bool:
        return self._holds(MD5, key, lambda scratch: _checks(scratch, scratch.put, MD5), _ONLY_CRC)

    def guards_creation(self) -> bool | None:
        """Whether a PUT honours If-None-Match, or None if the store will not say.

        Every pod asks this, so they share one empty object, and all but the first need a single request.
        """

        def ask() -> tuple[bool, str]:
            key, written = self._staging.probe, []
            try:
                for _ in range(2):
                    written.append(self.put(key, b"", partial(self._create_empty, key)))
            except ConflictError:
                return True, ""
            self._leftovers.discard_version(written[0])
            self._leftovers.discard_version(written[1])
            return False, NO_CONDITIONS

        try:
            return self._findings.answer("If-None-Match on a PUT", ask)
        except ServiceError as error:
            if is_refusal(error):
                return None
            raise

    def condition_for_put(self, key: str, tag: str) -> Arguments | None:
        """A condition that the store enforces and that holds for this tag, if there is one."""
        spell = self._answer(_PUT_MATCH, key, lambda scratch: _spelling(scratch, scratch.put))
        return {"IfMatch": spell(tag)} if spell else None

    def condition_for_completion(self, key: str, only_if: Arguments) -> Arguments | None:
        """`only_if` in a form that the store enforces on a multipart upload, if there is one."""

        def guards_creation(scratch: _Scratch) -> bool:
            scratch.reset()
            return scratch.fails_condition(partial(scratch.put_as_part, IF_ABSENT))

        if tag := only_if.get("IfMatch"):
            spell = self._answer(_COMPLETE_MATCH, key, lambda each: _spelling(each, each.put_as_part))
            return {"IfMatch": spell(tag)} if spell else None
        if not only_if or self._holds("If-None-Match on completion", key, guards_creation, NO_CONDITIONS):
            return only_if
        return None

    def may_read(self) -> bool:
        """Whether the credentials may read an object that is there. It raises if they cannot make one."""

        def reads() -> bool:
            with suppress(DeniedError):
                return self._bucket.head(key) is not None
            return False

        key = self._staging.probe
        self._reads = self._reads or reads()
        if not self._reads:
            self.put(key, b"", partial(self._bucket.put, key, b"", NO_METADATA))
            self._reads = reads()
        return self._reads

    def doubt_conditions(self) -> None:
        """Ask again next time. Ceph, for one, changes its answers when versioning is turned on."""
        self._findings.forget(_PUT_MATCH, _COMPLETE_MATCH)

    def copying(self, key: str, source: Stored) -> Copying:
        """`source` is over 5 MiB, since AWS copies no range of a smaller object."""
        last_byte = Copy(source, source.size - 1, source.size)

        def ask(scratch: _Scratch) -> tuple[Copying, str]:
            with scratch.uploading() as upload:
                checks_tag = scratch.fails_condition(partial(upload.copy, last_byte, _WRONG_TAG))
                if not upload.size:
                    upload.copy(last_byte)
                scratch.written.append(upload.complete({}))
            if (copied := self._bucket.head(scratch.key)) is None:
                raise ConflictError(f"{self._bucket.url(scratch.key)} has changed")
            found = Copying(copied.size == 1, checks_tag)
            if not found.keeps_to_range:
                return found, _NO_RANGES
            return found, "" if found.checks_tag else NO_COPY_CONDITIONS

        return self._answer("copying", key, ask)

    def _create_empty(self, key: str, sums: Arguments) -> Stored:
        return self._bucket.put(key, b"", NO_METADATA, {**IF_ABSENT, **sums})

    def _checksum(self, key: str, if_unknown: Kinds) -> Kinds:
        def ask(scratch: _Scratch) -> tuple[Kinds, str]:
            if _checks(scratch, scratch.put, CRC32C):
                return (CRC32C,), ""
            return ((MD5,), _ONLY_MD5) if _checks(scratch, scratch.put, MD5) else ((), _NO_CHECKSUM)

        try:
            return self._answer(_CHECKSUM, key, ask)
        except DeniedError:  # The credentials may not reach the staging folder.
            return if_unknown

    def _checksum_after(self, refusal: ServiceError, key: str, sent: Kinds) -> Kinds:
        """The checksum to try next. If that is what was sent, the refusal stands."""
        with suppress(ServiceError):
            return sent if isinstance(refusal, ConflictError) else self._checksum(key, sent)
        return sent

    def _holds(self, question: str, key: str, test: Callable[[_Scratch], bool], otherwise: str) -> bool:
        return self._answer(question, key, lambda each: (True, "") if test(each) else (False, otherwise))

    def _answer(self, question: str, key: str, ask: Callable[[_Scratch], tuple[T, str]]) -> T:
        def ask_on_scratch() -> tuple[T, str]:
            with self._scratch(key) as scratch:
                return ask(scratch)

        return self._findings.answer(question, ask_on_scratch)

    @contextmanager
    def _scratch(self, key: str) -> Iterator[_Scratch]:
        scratch = _Scratch(self._bucket, self._leftovers, f"{self._staging.key(key)}.probe")
        try:
            yield scratch
        finally:
            self._leftovers.discard(*{each.version: each for each in scratch.written}.values())


def _refusal(request: Callable[[], object]) -> ServiceError | None:
    try:
        request()
    except ServiceError as error:
        if is_refusal(error):
            return error
        raise
    return None


def _checks(scratch: _Scratch, write: Callable[[Arguments, Arguments], None], kind: str) -> bool:
    """Whether the store takes a right checksum of this kind, and refuses a wrong one."""
    right, wrong = (partial(write, {}, checksums(body, (kind,))) for body in (_BODY, _OTHER_BODY))
    return not scratch.refusal(right) and bool(scratch.refusal(wrong))


def _spelling(scratch: _Scratch, write: Callable[[Arguments], None]) -> tuple[Spelling | None, str]:
    """How to spell a tag so that the store takes the right one, and refuses a wrong one."""

    def write_if_unchanged(spell: Spelling) -> None:
        write({"IfMatch": spell(scratch.written[-1].tag)})

    scratch.reset()
    for spell in _SPELLINGS:
        right, wrong = partial(write_if_unchanged, spell), partial(write, {"IfMatch": spell(_WRONG_TAG)})
        if not scratch.refusal(right) and scratch.fails_condition(wrong):
            return spell, ""
    return None, NO_CONDITIONS
