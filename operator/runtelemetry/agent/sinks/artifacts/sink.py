"""Decides which files go now, and sends several at once, the smallest first."""

import os
import time
from typing import NamedTuple

from runtelemetry.agent.context import Context
from runtelemetry.agent.omissions import omission
from runtelemetry.agent.sinks.artifacts import timing
from runtelemetry.agent.sinks.artifacts.lane import Job, Lane
from runtelemetry.agent.sinks.artifacts.ledger import Ledger
from runtelemetry.agent.sinks.artifacts.naming import Names
from runtelemetry.agent.sinks.artifacts.source import ChangedError, Source, version_of
from runtelemetry.agent.sinks.artifacts.uploader import LARGE_BYTES, Uploader
from runtelemetry.agent.sources.files import WatchedFile, watched_file
from runtelemetry.agent.stop import OutOfTimeError
from runtelemetry.stores import layout

SMALL_AT_ONCE, LARGE_AT_ONCE = 6, 2
MAX_URL_BYTES = 1000  # S3 and GCS allow 1,024 for a key, and a name may yet be marked
# So many failures in a row say more about the store than about the files.
_FAILURES_OF_AN_OUTAGE = 8
_LONGEST_RETRY_SECONDS = 60
_STOPPED_GROWING_SECONDS = 600
_LOOK_SECONDS = 0.5
_FILES_PLANNED_PER_SECOND = 200


class _Setback(NamedTuple):
    file: WatchedFile
    tries: int
    at: float


class ArtifactsSink:
    def __init__(self, context: Context) -> None:
        storage, identity = context.settings.storage, context.settings.identity
        assert storage
        self._context = context
        self._url = layout.store_url(storage, identity)
        self._names = Names(storage, identity)
        self._uploader = Uploader(storage, identity, context.tally)
        self._ledger = Ledger(context.state.folder)
        self._settling_seconds = timing.settling_seconds(context.settings.flush_seconds)
        self._small, self._large = Lane(SMALL_AT_ONCE, self._try), Lane(LARGE_AT_ONCE, self._try)
        self._setbacks: dict[str, _Setback] = {}
        self._failures: list[Exception] = []  # since the last success
        context.tally.locate(f"{self._url}/{self._names.folder}".rstrip("/"))

    def flush(self) -> float | None:
        self._failures.clear()
        while True:
            busy = self._small.running() or self._large.running()
            due, soonest = self._plan()
            if not (due or busy):
                break
            self._attend(due / _FILES_PLANNED_PER_SECOND)
        self._ledger.save()
        self._uploader.tidy(0 if self._context.stop.draining else _STOPPED_GROWING_SECONDS)
        return soonest

    def _attend(self, seconds: float) -> None:
        """Let the lanes work. Planning reads every waiting file, so a long queue is left alone for longer."""
        stop = self._context.stop
        until, draining = time.monotonic() + seconds, stop.draining
        while True:
            if emptied := self._small.wait(_LOOK_SECONDS):
                self._large.wait(_LOOK_SECONDS)
            self._ledger.save()
            stop.check()
            if len(failures := self._failures.copy()) >= _FAILURES_OF_AN_OUTAGE:
                raise failures[-1]
            if emptied or stop.draining != draining or time.monotonic() >= until:
                return

    def _plan(self) -> tuple[int, float | None]:
        """Queue the files that are due. Returns their number, and the seconds until another one is."""
        self._hold()
        running = self._small.running() | self._large.running()
        waiting = [file for file in self._context.feed.changed() if file.name not in running]
        for name in self._setbacks.copy().keys() - {file.name for file in waiting} - running:
            del self._setbacks[name]
        delays = [(job, self._delay(job)) for file in waiting if (job := self._job(file))]
        due = [job for job, delay in delays if delay <= 0]
        due.sort(key=lambda job: (job.file.name in self._setbacks, job.file.size))
        self._small.assign(job for job in due if job.file.size <= LARGE_BYTES)
        self._large.assign(job for job in due if job.file.size > LARGE_BYTES)
        return len(due), min((delay for _, delay in delays if delay > 0), default=None)

    def _hold(self) -> None:
        self._small.assign(())
        self._large.assign(())

    def _job(self, file: WatchedFile) -> Job | None:
        feed, wanted = self._context.feed, self._names.wanted(file)
        earlier = self._ledger.get(file, wanted)
        if earlier and earlier.version == version_of(file, file.size):
            feed.done(file)
        elif len(os.fsencode(self._url + wanted)) > MAX_URL_BYTES:
            feed.done(file, lost=omission("name-too-long", file.name, file.size))
        else:
            return Job(file, wanted, earlier)
        return None

    def _delay(self, job: Job) -> float:
        file, draining = job.file, self._context.stop.draining
        delays = [0.0]
        if (setback := self._setbacks.get(file.name)) and setback.file == file:
            pause = 0.5 if draining else min(2 ** (setback.tries - 1), _LONGEST_RETRY_SECONDS)
            delays.append(setback.at + pause - time.monotonic())
        if not draining and not timing.holds_lines(file):
            delays.append(self._settling_seconds - self._context.feed.quiet_seconds(file))
        if not draining and job.earlier:
            share = self._uploader.growth_share
            delays.append(timing.seconds_until_update(job.earlier, file.size, share, time.time()))
        return max(delays)

    def _try(self, job: Job) -> None:
        """One file's trouble holds up no other file."""
        file = job.file
        try:
            if self._send(job):
                self._failures.clear()
                self._setbacks.pop(file.name, None)
                return
        except ChangedError:
            pass
        except OutOfTimeError:
            self._hold()
        except Exception as error:
            self._context.tally.failed(error)
            self._failures.append(error)
            if len(self._failures) >= _FAILURES_OF_AN_OUTAGE:
                self._hold()
        last = self._setbacks.get(file.name)
        tries = last.tries + 1 if last and last.file == file else 1
        self._setbacks[file.name] = _Setback(file, min(tries, 16), time.monotonic())

    def _send(self, job: Job) -> bool:
        """Whether all of the file is dealt with."""
        file, feed, draining = job.file, self._context.feed, self._context.stop.draining
        stream = feed.open(file)
        if stream is None:
            return False
        with stream:
            latest = watched_file(file.root, file.relative, os.fstat(stream.fileno()))
            settled = draining or (latest == file and feed.quiet_seconds(file) >= self._settling_seconds)
            if not settled and not timing.holds_lines(file):
                return False
            source = Source(latest if draining else file, stream, settled, lambda: self._pause(file))
            if source.size or settled:
                self._pause(file)
                self._ledger.put(file, job.wanted, self._uploader.send(source, job.wanted, job.earlier))
        if timing.holds_lines(file):
            feed.advance(file, source.size)
        if not settled and source.size < max(file.size, 1):
            return False
        feed.done(file)
        return True

    def _pause(self, file: WatchedFile) -> None:
        """Between the pieces of an upload: events go first, and in the last flush so do small files."""
        context = self._context
        context.give_way()
        if file.size > LARGE_BYTES and context.stop.draining:
            self._small.wait(0.1)
        context.stop.check()
        context.tally.progressed()
