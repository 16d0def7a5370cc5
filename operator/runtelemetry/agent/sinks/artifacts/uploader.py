"""Puts one file in the store, and destroys neither another file's object nor a line that was delivered."""

from contextlib import suppress
from functools import cached_property
from typing import IO, cast

import msgspec
from google_crc32c import extend

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.redaction import printable
from runtelemetry.agent.sinks.artifacts.naming import digest, marked, owner
from runtelemetry.agent.sinks.artifacts.source import Source, may_be_a_log
from runtelemetry.errors import ConflictError, DeniedError
from runtelemetry.stores import Metadata, Stored, layout
from runtelemetry.stores.growing import Appender
from runtelemetry.stores.span import StoredSpan

LARGE_BYTES = 8 * 2**20  # A store refuses a taken name only after the last byte, so for more we ask first.

# An object's metadata says whose it is, which version it holds, and which version it began as.
_OWNER, _VERSION, _FIRST, _CHECKSUM = "owner", "version", "first", "checksum"
_NO_APPENDS = (
    "This store does not let us append, so a growing file is sent whole each time that it has grown by half."
)


class Upload(msgspec.Struct, frozen=True, array_like=True):
    """What the store holds of a file."""

    key: str
    size: int
    tag: str
    store_version: str
    metadata: dict[str, str]
    name: bytes = b""  # The name that the file had when its object was made.
    wanted: str = ""  # The key that the rules gave it.
    first_at: float = 0
    last_at: float = 0
    grew: bool = False  # Whether the last change only added to the end.

    @property
    def stored(self) -> Stored:
        return Stored(self.key, self.size, self.tag, self.metadata, self.store_version)

    @property
    def aside(self) -> str:
        """The key under which it is kept once another log has taken its name."""
        return marked(self.wanted, _first(self.stored))


class Uploader:
    def __init__(self, context: Context) -> None:
        self._context, self._identity = context, context.settings.identity
        self._store = context.store
        self._met_conflict = False
        self._told: set[str] = set()

    @cached_property
    def appender(self) -> Appender:
        return Appender(self._store(), self._context.clock.now)

    def send(self, source: Source, wanted: str, earlier: Upload | None, displaced: bool) -> Upload:
        """A file is `displaced` if another now has the name under which it was first sent."""
        name = earlier.name.decode(errors="surrogateescape") if earlier and displaced else source.file.name
        stamp = {_OWNER: owner(name, self._identity), _VERSION: _version(source)}
        stamp[_FIRST] = stamp[_VERSION]
        if earlier and earlier.metadata.get(_VERSION) == stamp[_VERSION]:
            return earlier
        if earlier and earlier.metadata.get(_OWNER) != stamp[_OWNER]:
            earlier = None
        if earlier or source.file.grows:
            # Taken before the upload, so that a rewrite in between can only make the checksum fail to match.
            stamp[_CHECKSUM] = str(source.checksum(0, source.size))
        grew = earlier is not None and self._begins_with(source, earlier.stored, may_fetch=False)
        if earlier is None:
            stored = self._create(source, wanted, stamp, keep_lines=may_be_a_log(source.file))
        elif grew:
            stored = self._continue(source, earlier, stamp, displaced)
        elif may_be_a_log(source.file) or earlier.grew:
            stored = self._create(source, wanted, stamp, keep_lines=True)
        else:
            stored = self._overwrite(source, earlier.key, wanted, stamp)
        now = self._context.clock.wall()
        facts = stored.key, stored.size, stored.tag, stored.version, dict(stored.metadata)
        first_at, wanted = (earlier.first_at, earlier.wanted) if earlier else (now, wanted)
        return Upload(*facts, name.encode(errors="surrogateescape"), wanted, first_at, now, grew)

    def _continue(self, source: Source, earlier: Upload, stamp: dict[str, str], displaced: bool) -> Stored:
        aside = earlier.aside
        if displaced and earlier.key != aside and source.size > earlier.size:
            # The successor keeps our object under this same name, so either may come first.
            return self._overwrite(source, aside, aside, stamp | {_FIRST: _first(earlier.stored)})
        try:
            return self._extend(source, earlier.stored, earlier.wanted, stamp)
        except ConflictError:  # A reply was lost, or the object is gone.
            self._met_conflict = True
            return self._create(source, aside if displaced else earlier.wanted, stamp, keep_lines=True)

    def _create(self, source: Source, wanted: str, stamp: Metadata, keep_lines: bool) -> Stored:
        """One request for a new small file. The store's own condition settles a race between pods."""
        for is_marked in (False, True):
            key = marked(wanted, stamp[_OWNER]) if is_marked else wanted
            found = self._look(key) if self._met_conflict or source.size > LARGE_BYTES else None
            try:
                stored = None if found else self._upload(source, key, stamp, create_only=True)
            except ConflictError:
                self._met_conflict = True
                stored, found = None, self._look(key)
            if found and found.metadata.get(_VERSION) == stamp[_VERSION]:
                self._context.ledger.sent()
                return found
            if found and (found.metadata.get(_OWNER) == stamp[_OWNER] or self._is_handed_down(source, found)):
                stored = self._replace(source, found, wanted, stamp, keep_lines)
            if stored:
                if is_marked:
                    self._tell_of_other_name("was taken by another file or pod", wanted, key)
                return stored
        # We may not look at what is there, and only we write to the marked name.
        return (
            self._beside(source, wanted, stamp) if keep_lines else self._overwrite(source, key, wanted, stamp)
        )

    def _is_handed_down(self, source: Source, found: Stored) -> bool:
        """Whether the pod that we replace had begun to send this very log, from a volume that remains."""
        storage = self._context.settings.storage
        assert storage
        in_own_folder = (
            "{rank}" in storage.path
            and found.key == f"{layout.pod_folder(storage, self._identity)}/{source.file.name}"
        )
        fit = in_own_folder and source.file.grows and found.size and self.appender.can_append
        return bool(fit and self._begins_with(source, found, may_fetch=True))

    def _replace(
        self, source: Source, found: Stored, wanted: str, stamp: Metadata, keep_lines: bool
    ) -> Stored:
        """The object is of an earlier version of this file, which we do not remember."""
        if keep_lines and self._begins_with(source, found, may_fetch=True):
            try:
                return self._extend(source, found, wanted, stamp)
            except ConflictError:
                if self.appender.can_append:
                    raise
        elif keep_lines and self._look(aside := marked(wanted, _first(found))) is None:
            copy = cast(IO[bytes], StoredSpan(self._store(), found.key, found.size))
            with suppress(ConflictError):
                self._store().upload(aside, copy, found.size, metadata=found.metadata, create_only=True)
            self._tell_of_other_name("got other content", wanted, aside, "what it held before")
        return self._overwrite(source, found.key, wanted, stamp, found)

    def _extend(self, source: Source, current: Stored, wanted: str, stamp: Metadata) -> Stored:
        if source.size == current.size:  # The file was only touched.
            return current
        stamp = {**stamp, _FIRST: _first(current)}
        refusal = None
        if self.appender.can_append and current.size:
            tail = source.span(current.size, source.size)
            try:
                grown = self.appender.append(current, cast(IO[bytes], tail), len(tail), stamp)
            except (
                DeniedError
            ) as error:  # We may not even look, so the whole file's fate tells what that means.
                refusal = error
            else:
                self._context.ledger.sent(size=len(tail))
                return grown
        stored = self._overwrite(source, current.key, wanted, stamp)
        if refusal:
            self.appender.refuse(refusal)
        if not self.appender.can_append:
            self._context.ledger.note(_NO_APPENDS)
        return stored

    def _overwrite(
        self, source: Source, key: str, wanted: str, stamp: Metadata, found: Stored | None = None
    ) -> Stored:
        """It names the state that it replaces, since a request may arrive after its own successors."""
        may_look = True
        try:
            found = found or self._store().head(key)
        except DeniedError:  # Write-only credentials can name none.
            may_look = False
        try:
            return self._upload(source, key, stamp, create_only=may_look and not found, replacing=found)
        except ConflictError:
            if (found := self._look(key)) and found.metadata.get(_VERSION) == stamp[_VERSION]:
                self._context.ledger.sent(1, source.size)  # A reply was lost.
                return found
            raise
        except DeniedError:  # On GCS, the right to create does not include the right to replace.
            return self._beside(source, wanted, stamp)

    def _beside(self, source: Source, wanted: str, stamp: Metadata) -> Stored:
        key = marked(wanted, digest(stamp[_OWNER], stamp[_VERSION]))
        try:
            stored = self._upload(source, key, stamp, create_only=True)
        except ConflictError:  # Nobody else has this name, so a reply was lost.
            stored = Stored(key, source.size, "", stamp)
        self._tell_of_other_name("may not be replaced", wanted, key)
        return stored

    def _upload(
        self, source: Source, key: str, stamp: Metadata, create_only: bool, replacing: Stored | None = None
    ) -> Stored:
        stream = source.content.stream
        stored = self._store().upload(
            key,
            stream,
            source.size,
            metadata=stamp,
            create_only=create_only,
            replacing=replacing,
            check=source.check,
        )
        self._context.ledger.sent(1, source.size)
        return stored

    def _begins_with(self, source: Source, stored: Stored, may_fetch: bool) -> bool:
        checksum = stored.metadata.get(_CHECKSUM)
        if stored.size > source.size or not (checksum or may_fetch):
            return False
        if checksum is None:
            fetched = 0
            for block in StoredSpan(self._store(), stored.key, stored.size).blocks():
                fetched = extend(fetched, block)
            checksum = str(fetched)
        return checksum == str(source.checksum(0, stored.size))

    def _look(self, key: str) -> Stored | None:
        with suppress(DeniedError):  # The credentials may be write-only.
            return self._store().head(key)
        return None

    def _tell_of_other_name(self, why: str, wanted: str, key: str, what: str = "the file") -> None:
        if why not in self._told:
            self._told.add(why)
            self._context.ledger.note(
                f"The name {printable(wanted)} {why}, so {what} is at {printable(key)}."
                " Any other such file is marked with ~ in the same way."
            )


def _version(source: Source) -> str:
    """Objects carry this, so a replacement pod on the same volume knows them for its own files."""
    return digest(source.file.name, source.file.inode, source.file.modified_ns, source.size)


def _first(stored: Stored) -> str:
    return stored.metadata.get(_FIRST) or stored.metadata.get(_VERSION, "")
