"""Decides which files go now, and sends several at once, the smallest first."""

import os
from contextlib import suppress
from typing import NamedTuple

import msgspec

from runtelemetry.agent.discovery.files import Content, WatchedFile, family_of
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.entry import Entry
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.position import Position, continues
from runtelemetry.agent.pipeline.stop import OutOfTimeError
from runtelemetry.agent.sinks.artifacts import source as sources
from runtelemetry.agent.sinks.artifacts.naming import Names
from runtelemetry.agent.sinks.artifacts.pool import Pool
from runtelemetry.agent.sinks.artifacts.source import ChangedError, Source
from runtelemetry.agent.sinks.artifacts.uploader import LARGE_BYTES, Upload, Uploader
from runtelemetry.agent.sinks.audit import Audit
from runtelemetry.agent.sinks.patience import Patience, silence_seconds
from runtelemetry.backoff import Backoff
from runtelemetry.contract.reasons import Reason
from runtelemetry.stores import layout
from runtelemetry.stores.growing import STOPPED_GROWING_SECONDS

SMALL_AT_ONCE, LARGE_AT_ONCE = 6, 2
MAX_URL_BYTES = 1000  # S3 and GCS allow 1,024 for a key, and a name may yet be marked.
RESTLESS_SECONDS = 20  # A file that has been changing for this long is not waited for any longer.
# Where each update costs the file's whole size, waiting for it to grow by a share keeps the total linear:
# 17 times the file is retained, or 3 times the file is sent.
SHARE_IF_VERSIONS_ARE_KEPT, SHARE_IF_SENT_WHOLE = 1 / 16, 1 / 2
_REREAD_BYTES_PER_SECOND = 4 * 2**20  # Every update reads the whole file, and this bounds that work.
_FAILURES_OF_AN_OUTAGE = 8  # So many in a row say more about the store than about the files.
_RETRY, _RETRY_AT_THE_END = Backoff(1, 60, jitter=0), Backoff(0.5, 0.5, jitter=0)
_LOOK_SECONDS = 0.5
_FILES_PLANNED_PER_SECOND = 200

_decode_upload = msgspec.msgpack.Decoder(Upload).decode


class _Setback(NamedTuple):
    file: WatchedFile | None
    tries: int
    at: float


class Artifacts:
    def __init__(self, context: Context) -> None:
        storage, identity = context.settings.storage, context.settings.identity
        assert storage
        self._context, self._queue, self._clock = context, context.queue, context.clock
        self._url, self._names = layout.store_url(storage, identity), Names(storage, identity)
        self._uploader = Uploader(context)
        self._audit = Audit(context, self._names.folder, self._key_of)
        # A file must stay the same for this long to count as finished.
        self._settling_seconds = min(max(context.settings.flush_seconds, 1), 5)
        self._small, self._large = Pool(SMALL_AT_ONCE, self._try), Pool(LARGE_AT_ONCE, self._try)
        self._setbacks: dict[str, _Setback] = {}
        self._looks: dict[str, tuple[Position, float]] = {}  # How each restless file was when last seen.
        self._patience: dict[str, Patience] = {}  # Only logs that have grown have one.
        self._failures: list[Exception] = []  # These have come since the last success.
        self._appended = False
        context.ledger.locate(f"{self._url}/{self._names.folder}".rstrip("/"))
        self._queue.send_again(self._wants_other_name, erased=False)

    def flush(self) -> float | None:
        self._failures.clear()
        self._audit.if_owed()
        while True:
            busy = self._small.running() or self._large.running()
            due, soonest = self._plan()
            if not (due or busy):
                break
            self._attend(due / _FILES_PLANNED_PER_SECOND)
        if self._appended:
            self._uploader.appender.tidy(0 if self._context.stop.draining else STOPPED_GROWING_SECONDS)
        return 0 if self._audit.at_end() else soonest

    def _wants_other_name(self, entry: Entry) -> bool:
        """Whether the rules have changed since a file was sent."""
        file, upload = self._queue.find(entry.key), _upload_of(entry)
        return bool(
            file
            and upload
            and upload.name == os.fsencode(file.name)
            and upload.wanted != self._names.wanted(file)
        )

    def _key_of(self, entry: Entry) -> str:
        """A rotated log's object has been moved aside if its successor holds the key."""
        upload = _upload_of(entry)
        successor = upload and self._queue.entry(os.fsdecode(upload.name))
        if upload and successor and successor.key != entry.key and successor.stored_at == entry.stored_at:
            return upload.aside
        return entry.stored_at

    def _attend(self, seconds: float) -> None:
        """Let the pools work. Planning reads every waiting file, so a long queue is left alone for longer."""
        stop = self._context.stop
        until, draining = self._clock.now() + seconds, stop.draining
        while True:
            if emptied := self._small.wait(_LOOK_SECONDS):
                self._large.wait(_LOOK_SECONDS)
            self._context.state.save()
            stop.check()
            if len(failures := self._failures.copy()) >= _FAILURES_OF_AN_OUTAGE:
                raise failures[-1]
            if emptied or stop.draining != draining or self._clock.now() >= until:
                return

    def _plan(self) -> tuple[int, float | None]:
        """Queue the files that are due. Returns their number, and the seconds until another one is."""
        self._hold()
        taken = self._small.running() | self._large.running()
        waiting = self._queue.waiting()
        keys = {entry.key for entry, _ in waiting}
        for remembered in (self._setbacks, self._looks):
            for key in remembered.copy().keys() - keys:
                remembered.pop(key, None)
        self._patience = {key: each for key, each in self._patience.items() if self._queue.find(key)}
        # A log and its rotations share keys, and not every store can settle a race between them.
        families = {family_of(name, "text") for name in taken}
        due, delays = [], []
        for entry, file in waiting:
            if file.name not in taken:  # Two contents of one name go one after the other.
                taken.add(file.name)
                if (delay := self._delay(entry, file)) > 0:
                    delays.append(delay)
                elif (family := family_of(file.name, "text")) not in families:
                    families.add(family)
                    due.append(entry)
        due.sort(key=lambda entry: (entry.key in self._setbacks, entry.size))
        self._small.assign(entry for entry in due if entry.size <= LARGE_BYTES)
        self._large.assign(entry for entry in due if entry.size > LARGE_BYTES)
        return len(due), min(delays, default=None)

    def _hold(self) -> None:
        self._small.assign(())
        self._large.assign(())

    def _delay(self, entry: Entry, file: WatchedFile) -> float:
        now, draining, delays = self._clock.now(), self._context.stop.draining, [0.0]
        if (setback := self._setbacks.get(entry.key)) and setback.file == file:
            delays.append(setback.at + (_RETRY_AT_THE_END if draining else _RETRY).pause(setback.tries) - now)
        if draining or entry.gone_at:
            return max(delays)
        if not file.grows:
            looked_at = self._looks[entry.key][1] if entry.key in self._looks else entry.since
            restless_at = max(entry.since + RESTLESS_SECONDS, looked_at + self._settling_seconds)
            delays.append(min(entry.changed_at + self._settling_seconds, restless_at) - now)
        if upload := _upload_of(entry):
            pause = upload.size / _REREAD_BYTES_PER_SECOND
            # A file that stops short of its share is sent once it has aged by that share instead.
            if upload.grew and upload.size < file.size < upload.size * (1 + (share := self._growth_share())):
                pause = max(pause, (upload.last_at - upload.first_at) * share)
            # The clock may have been set back.
            delays.append(pause - abs(self._clock.wall() - upload.last_at))
            if self._may_wait(entry, file):
                entry.since = now  # Lines that wait on purpose are not late.
                delays.append(silence_seconds(self._context.flush_seconds))
        return max(delays)

    def _may_wait(self, entry: Entry, file: WatchedFile) -> bool:
        """Whether a log has only gained ordinary lines, on a rank that does not speak for its run."""
        if self._context.settings.identity.speaks_for_run or not file.grows or self._context.trainer_exit():
            return False
        patience, now = self._patience.setdefault(entry.key, Patience()), self._clock.now()
        with suppress(OSError), file.open()[1] as content:  # The upload meets the error, and accounts for it.
            return not patience.is_over(content, entry.position.offset, now, self._context.flush_seconds)
        return False

    def _growth_share(self) -> float:
        """By how much a file must grow before an update is worth its cost here."""
        if not self._uploader.appender.can_append:
            return SHARE_IF_SENT_WHOLE
        return SHARE_IF_VERSIONS_ARE_KEPT if self._context.store().keeps_overwritten() else 0

    def _try(self, entry: Entry) -> None:
        """One file's trouble holds up no other file."""
        try:
            if entry.file is None or self._send(entry, entry.file):
                self._failures.clear()
                self._setbacks.pop(entry.key, None)
                return
        except (ChangedError, FileNotFoundError):
            pass
        except OutOfTimeError:
            self._hold()
        except Exception as error:
            self._context.ledger.failed(error)
            self._failures.append(error)
            if len(self._failures) >= _FAILURES_OF_AN_OUTAGE:
                self._hold()
        last = self._setbacks.get(entry.key)
        tries = last.tries + 1 if last and last.file == entry.file else 1
        self._setbacks[entry.key] = _Setback(entry.file, tries, self._clock.now())

    def _send(self, entry: Entry, file: WatchedFile) -> bool:
        """Whether all of the file is dealt with."""
        wanted = self._names.wanted(file)
        if len(os.fsencode(self._url + wanted)) > MAX_URL_BYTES:
            self._queue.done(entry, file, Reason.NAME_TOO_LONG)
            return True
        if (opened := self._queue.open(entry, file)) is None:
            return False
        with opened[1]:
            if self._leave_to_earlier_sender(entry, *opened):
                return True
            quiet = self._clock.now() - entry.changed_at >= self._settling_seconds
            settled = bool(self._context.stop.draining or entry.gone_at or quiet)
            if (source := self._source(entry, *opened, settled)) is None:
                return False
            with source.content:
                self._pause(file)
                earlier = _upload_of(entry)
                upload = self._uploader.send(
                    source, wanted, earlier, self._is_displaced(source.file, earlier)
                )
        self._appended |= upload.grew or file.grows
        self._commit(entry, source, upload)
        return source.size == source.file.size

    def _leave_to_earlier_sender(self, entry: Entry, file: WatchedFile, content: Content) -> bool:
        """A pod that has released its claim on a log may have stored all of it."""
        stored = self._queue.inherited.get(file.name)
        if entry.detail or not (stored and stored.offset == content.size and continues(content, stored)):
            return False
        with self._context.state.lock:
            self._context.ledger.book(skipped=[omission(Reason.LEFT_TO_ANOTHER_POD, file.name, entry.unsent)])
            self._queue.advance(entry, Position(entry.size))
            self._queue.done(entry, file)
        return True

    def _source(self, entry: Entry, file: WatchedFile, content: Content, settled: bool) -> Source | None:
        def source(file: WatchedFile, content: Content, size: int, may_grow: bool) -> Source:
            return Source(file, content, size, may_grow, lambda: self._pause(file))

        if settled:
            return source(file, content, content.size, file.grows)
        if not file.grows:
            if self._clock.now() - entry.since < RESTLESS_SECONDS:
                return None
            # Two looks tell a file that is added to from one that is written over.
            before = self._looks.get(entry.key)
            self._looks[entry.key] = sources.fingerprint(content), self._clock.now()
            if before and not sources.only_grew(content, before[0]):
                copy = sources.snapshot(self._context, file)
                return source(*copy, copy[1].size, False) if copy else None
            if not (before and sources.is_useful_unfinished(file)):
                return None
        size = sources.whole_lines(content) or (0 if file.grows else content.size)
        return (
            source(file, content, size, True)
            if size > entry.position.offset or size == content.size > 0
            else None
        )

    def _is_displaced(self, file: WatchedFile, earlier: Upload | None) -> bool:
        successor = earlier and file.grows and self._queue.find(os.fsdecode(earlier.name))
        return bool(
            successor and (successor.name != file.name or (file.handle and successor.inode != file.inode))
        )

    def _commit(self, entry: Entry, source: Source, upload: Upload) -> None:
        with self._context.state.lock:
            entry.detail, entry.stored_at = msgspec.msgpack.encode(upload), upload.key
            entry.since = self._clock.now()
            if source.file.grows or entry.file is None or entry.file.version == source.file.version:
                self._context.ledger.book(delivered=max(0, source.size - entry.position.offset))
                self._queue.advance(entry, Position(max(source.size, entry.position.offset)))
            else:  # A later version waits by now, and has taken this one's place in the ledger.
                self._context.ledger.book(written=source.size, delivered=source.size)
                self._queue.advance(entry, entry.position)
            if source.size == source.file.size:
                self._queue.done(entry, source.file)

    def _pause(self, file: WatchedFile) -> None:
        """Between the parts of an upload, events go first. In the last flush, so do small files."""
        self._context.give_way()
        if file.size > LARGE_BYTES and self._context.stop.draining:
            self._small.wait(0.1)
        self._context.working()


def _upload_of(entry: Entry) -> Upload | None:
    return _decode_upload(entry.detail) if entry.detail else None
