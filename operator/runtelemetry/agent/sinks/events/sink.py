"""Gives each run folder its stream, and its turn."""

import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from posixpath import join

from runtelemetry.agent.context import Context
from runtelemetry.agent.sinks.events.blind_stream import BlindStream
from runtelemetry.agent.sinks.events.run import Run
from runtelemetry.agent.sinks.events.stream import Stream
from runtelemetry.agent.sinks.events.thinning import Thinning
from runtelemetry.agent.sources.files import WatchedFile
from runtelemetry.contract.settings import Storage
from runtelemetry.errors import ConflictError, DeniedError
from runtelemetry.stores import Store, layout, pod_store

RUNS_AT_ONCE = 4
CONFLICTS_TOLERATED = 5
CONFLICT_PAUSE_SECONDS = 0.1

WRITE_ONLY = (
    "These credentials can write but not list and read, so each flush makes a new object, "
    "and a replacement pod on the same volume sends its files again."
)


class EventSink:
    def __init__(self, context: Context, storage: Storage) -> None:
        self._context, self._storage = context, storage
        self._folder = layout.pod_folder(storage, context.settings.identity)
        self._staging = layout.staging(storage, context.settings.identity)
        self._runs: dict[str, Run] = {}
        self._failed: set[str] = set()
        # Settled once and saved: a stream that changed its kind would lose its place.
        self._may_read = context.state.load("may-read", bool)
        context.tally.locate(join(layout.store_url(storage, context.settings.identity), self._folder))

    @cached_property
    def _store(self) -> Store:
        with suppress(OSError):  # for the spool, which can do without
            self._context.state.folder.mkdir(parents=True, exist_ok=True)
        return pod_store(self._storage, self._context.settings.identity)

    def flush(self) -> float | None:
        work: dict[str, list[WatchedFile]] = defaultdict(list)
        work |= {folder: [] for folder, run in self._runs.items() if run.unsettled}
        for file in self._context.feed.changed():
            work[file.folder].append(file)
        more = self._advance_all(work) if work else False
        finished = self._context.stop.draining and not more
        for folder in self._runs if finished else work:
            self._runs[folder].stream.tidy(finished)
        return 0 if more else None

    def _advance_all(self, work: dict[str, list[WatchedFile]]) -> bool:
        for folder in work:
            if folder not in self._runs:
                self._runs[folder] = self._new_run(folder)
        # A failure ends the round, so a folder that keeps failing must not stand before the others.
        folders = sorted(work, key=self._failed.__contains__)
        if len(folders) == 1:
            more = [self._advance(folders[0], work[folders[0]])]
        else:
            with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
                more = list(pool.map(lambda folder: self._advance(folder, work[folder]), folders))
        for note in self._store.notes():
            self._context.tally.note(note)
        if steps := [run.last_step for run in self._runs.values() if run.last_step is not None]:
            self._context.tally.sent(last_step=max(steps))  # not that of whichever run wrote last
        return any(more)

    def _advance(self, folder: str, files: list[WatchedFile]) -> bool:
        self._failed.add(folder)
        for conflicts in range(CONFLICTS_TOLERATED + 1):
            try:
                more = self._runs[folder].advance(files)
                break
            except ConflictError:
                if conflicts == CONFLICTS_TOLERATED:
                    raise
                self._context.stop.sleep(random.uniform(0, conflicts * CONFLICT_PAUSE_SECONDS))
        self._failed.remove(folder)
        return more

    def _new_run(self, name: str) -> Run:
        context = self._context
        # A key must be valid Unicode, which a folder's name need not be.
        name = layout.not_events(name).encode(errors="backslashreplace").decode()
        folder = join(self._folder, name).rstrip("/")
        if self._may_read is None:
            self._may_read = self._can_read(folder)
            context.state.save("may-read", self._may_read)
        stream: Stream | BlindStream
        if self._may_read:
            stream = Stream(self._store, self._staging, folder, context.tally.note)
        else:
            stream = BlindStream(self._store, context.state, folder)
            context.tally.note(WRITE_ONLY)
        return Run(context, stream, Thinning(self._storage.interval, context.state, folder))

    def _can_read(self, folder: str) -> bool:
        """Credentials that allow nothing yet are not write-only: a write must work between two refusals."""
        if self._reads(folder):
            return True
        with suppress(ConflictError):
            self._store.put(self._staging.probe, b"", create_only=True)
        return self._reads(folder)

    def _reads(self, folder: str) -> bool:
        try:
            next(self._store.list(layout.events_prefix(folder)), None)
            self._store.head(layout.events_key(folder, 0))
        except DeniedError:
            return False
        return True


def create(context: Context) -> EventSink:
    assert context.settings.storage is not None
    return EventSink(context, context.settings.storage)
