"""Puts one file in the store, and never over an object that belongs to another file or another pod."""

import time
from contextlib import suppress
from functools import cached_property
from typing import IO, cast

from msgspec.structs import replace

from runtelemetry.agent.omissions import printable
from runtelemetry.agent.sinks.artifacts import timing
from runtelemetry.agent.sinks.artifacts.ledger import Sent
from runtelemetry.agent.sinks.artifacts.naming import digest, marked, owner
from runtelemetry.agent.sinks.artifacts.source import Source
from runtelemetry.agent.tally import Tally
from runtelemetry.contract.settings import Identity, Storage
from runtelemetry.errors import ConflictError, DeniedError, UnsupportedError
from runtelemetry.stores import Metadata, Store, Stored, pod_store

# A store refuses a taken name only after the last byte, so for a file this large we ask first.
LARGE_BYTES = 8 * 2**20

_OWNER, _VERSION = "owner", "version"
_NO_APPENDS = (
    "This store does not let us append, so a growing file is sent whole each time that it has grown by half."
)


class Uploader:
    def __init__(self, storage: Storage, identity: Identity, tally: Tally) -> None:
        self._storage, self._identity, self._tally = storage, identity, tally
        self._appends = True
        self._met_conflict = False
        self._appended_at: dict[str, float] = {}
        self._told: set[str] = set()

    @cached_property
    def _store(self) -> Store:
        """Opened with the first file, so that a pod with none imports no SDK."""
        return pod_store(self._storage, self._identity)

    @property
    def growth_share(self) -> float:
        """By how much a file must grow before an update is worth its cost here."""
        if not self._appends:
            return timing.SHARE_IF_SENT_WHOLE
        return timing.SHARE_IF_VERSIONS_ARE_KEPT if self._store.keeps_overwritten() else 0

    def send(self, source: Source, wanted: str, earlier: Sent | None) -> Sent:
        if earlier is None or earlier.owner != owner(source.file, self._identity):
            # Before the upload, so that a rewrite in between can only make the checksum fail to match.
            checksum = source.checksum(0, source.size) if timing.holds_lines(source.file) else None
            return replace(self._create(source, wanted), checksum=checksum)
        kept = min(earlier.size, source.size)
        start = source.checksum(0, kept)
        checksum = source.checksum(kept, source.size, start)
        grew = (kept, start) == (earlier.size, earlier.checksum)
        if grew and kept == source.size:  # only touched
            return replace(earlier, version=source.version)
        sent = (self._append(source, earlier) if grew else None) or self._overwrite(
            source, earlier.key, wanted
        )
        return replace(sent, first_at=earlier.first_at, checksum=checksum, grew=grew)

    def tidy(self, idle_seconds: float) -> None:
        """A store may keep megabytes of staging for each object that grows."""
        for key, appended_at in list(self._appended_at.items()):
            if time.monotonic() - appended_at >= idle_seconds:
                del self._appended_at[key]
                self._store.tidy(key)

    def _create(self, source: Source, key: str) -> Sent:
        """One request for a new small file. The store's own condition settles a race between pods."""
        found = self._look(key) if self._met_conflict or source.size > LARGE_BYTES else None
        if found is None:
            try:
                return self._upload(source, key, create_only=True)
            except ConflictError:
                self._met_conflict = True
                found = self._look(key)
        if found and found.metadata.get(_VERSION) == source.version:
            self._tally.sent()
            return _as_sent(found, source)
        ours = owner(source.file, self._identity)
        if found and found.metadata.get(_OWNER) == ours:
            return self._overwrite(source, key, key)
        sent = self._overwrite(source, marked(key, ours), key)
        self._tell_of_other_name("was taken by another file or pod", key, sent)
        return sent

    def _overwrite(self, source: Source, key: str, wanted: str) -> Sent:
        try:
            return self._upload(source, key, create_only=False)
        except DeniedError:  # on GCS, the right to create does not include the right to replace
            fresh = marked(wanted, digest(owner(source.file, self._identity), source.version))
            try:
                sent = self._upload(source, fresh, create_only=True)
            except ConflictError:  # nobody else has this name, so a reply was lost
                sent = _as_sent(Stored(fresh, source.size, "", self._stamp(source)), source)
            self._tell_of_other_name("may not be replaced", wanted, sent)
            return sent

    def _append(self, source: Source, earlier: Sent) -> Sent | None:
        """None if the whole file must go instead."""
        if not self._appends or not earlier.size:
            return None
        current = Stored(earlier.key, earlier.size, earlier.tag, version=earlier.store_version)
        tail = source.span(earlier.size, source.size)
        try:
            stored = self._store.append(current, cast(IO[bytes], tail), len(tail), self._stamp(source))
        except ConflictError:
            return None
        except (DeniedError, UnsupportedError):
            self._appends = False
            self._tally.note(_NO_APPENDS)
            return None
        self._appended_at[stored.key] = time.monotonic()
        self._tally.sent(size=len(tail))
        return _as_sent(stored, source)

    def _upload(self, source: Source, key: str, create_only: bool) -> Sent:
        stamp = self._stamp(source)
        stored = self._store.upload(
            key, source.stream, source.size, metadata=stamp, create_only=create_only, check=source.check
        )
        self._tally.sent(1, source.size)
        return _as_sent(stored, source)

    def _look(self, key: str) -> Stored | None:
        with suppress(DeniedError):  # write-only credentials
            return self._store.head(key)
        return None

    def _stamp(self, source: Source) -> Metadata:
        return {_OWNER: owner(source.file, self._identity), _VERSION: source.version}

    def _tell_of_other_name(self, why: str, wanted: str, sent: Sent) -> None:
        if why not in self._told:
            self._told.add(why)
            self._tally.note(
                f"The name {printable(wanted)} {why}, so the file is at {printable(sent.key)}."
                " Any other such file is marked with ~ in the same way."
            )


def _as_sent(stored: Stored, source: Source) -> Sent:
    now, sender = time.time(), stored.metadata.get(_OWNER, "")
    return Sent(stored.key, sender, source.version, source.size, stored.tag, stored.version, now, now)
