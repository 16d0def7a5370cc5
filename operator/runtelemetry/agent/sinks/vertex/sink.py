"""One flush: read on from the cursors, send a request's worth at a time, and save the cursors after each."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import msgspec

from runtelemetry.agent.context import Context
from runtelemetry.agent.filters.events import thin_events
from runtelemetry.agent.filters.interval import Series as ThinnedSeries
from runtelemetry.agent.filters.interval import Thinner
from runtelemetry.agent.sinks.vertex import profiles, runs
from runtelemetry.agent.sinks.vertex.destination import Destination
from runtelemetry.agent.sinks.vertex.instance import InstanceFinder
from runtelemetry.agent.sinks.vertex.outbox import Kinds, Outbox
from runtelemetry.agent.sinks.vertex.sources import (
    BucketSource,
    Piece,
    WatchedSource,
    without_data,
)
from runtelemetry.agent.sources.event_reader import Cursor, Stretch, cursor_after
from runtelemetry.contract.settings import Interval, Vertex
from runtelemetry.errors import ServiceError
from runtelemetry.stores import open_store
from runtelemetry.templates import identity_fields, render

WAIT_SECONDS = 1.0
BYTES_PER_REQUEST = 200_000  # of an event file, roughly; only to ask for enough quota


class Saved(msgspec.Struct):
    """What one experiment of one instance has acknowledged."""

    instance: str = ""
    experiment: str = ""
    watched: dict[str, Cursor] = {}
    bucket: dict[str, Cursor] = {}
    thinned: dict[str, dict[str, ThinnedSeries[bytes]]] = {}  # by run
    sent_profiles: profiles.Sent = {}


class VertexSink:
    def __init__(self, context: Context, vertex: Vertex) -> None:
        self._context, self._vertex = context, vertex
        fields = identity_fields(context.settings.identity)
        self._experiment = render(vertex.experiment, fields)
        self._saved = context.state.load("cursors", Saved) or Saved()
        self._outbox = Outbox(context.state.load("kinds", Kinds) or {}, context.tally)
        self._saved_tags = self._outbox.tags
        self._commits: list[Callable[[], None]] = []  # to be made once the outbox has been written
        self._finder = InstanceFinder(context, vertex)
        self._destination = Destination(context, vertex.region, self._experiment, self._finder.doubt)
        self._sources: list[WatchedSource | BucketSource] = [WatchedSource(context, self._saved.watched)]
        if vertex.source and context.settings.identity.leads_run:
            storage = context.settings.storage
            same_service = storage and storage.url.partition(":")[0] == vertex.source.partition(":")[0]
            store = open_store(
                render(vertex.source, fields), storage.endpoint if storage and same_service else ""
            )
            self._sources.append(BucketSource(context, self._saved.bucket, store))

    def flush(self) -> float | None:
        news, unreachable = [], None
        for source in self._sources:
            try:
                news.append(source.look())
            except ServiceError as error:
                unreachable = error  # the watched paths need not wait for the bucket
        again = self._deliver() if any(news) or self._has_unsent() else None
        self._destination.update_experiments_page()
        if unreachable:
            raise unreachable
        return again

    def _has_unsent(self) -> bool:
        used = self._saved.instance
        if self._commits or self._outbox.series() or (used and self._finder.known(used) != used):
            return True
        thinned = chain.from_iterable(run.values() for run in self._saved.thinned.values())
        return self._context.stop.draining and any(each.held for each in thinned)

    def _deliver(self) -> float | None:
        instance = self._finder.find(self._saved.instance)
        if not instance:
            return WAIT_SECONDS
        if (instance, self._experiment) != (self._saved.instance, self._saved.experiment):
            self._start_over(instance)
        self._state_demand()
        if (delay := self._context.allowance.vertex_requests.delay()) and not self._context.stop.draining:
            # Read only when our turn has come, so that the request takes all there is by then.
            return min(delay, self._context.settings.flush_seconds)
        self._send()  # what a failure left behind, before reading on from the cursors that it moves
        for source in self._sources:
            for piece in source.pieces():
                self._take(piece)
        if self._context.stop.draining:
            self._release_last_points()
        self._send()
        self._send_profiles()
        self._context.allowance.vertex_requests.backlog = 0
        return None

    def _start_over(self, instance: str) -> None:
        """A new instance holds nothing, and the files still hold everything."""
        saved = self._saved
        if saved.instance:
            self._context.tally.note(f"Everything is being sent again, to {instance}.")
            for source in self._sources:
                source.start_over()
                source.look()
        saved.instance, saved.experiment = instance, self._experiment
        saved.thinned.clear()
        saved.sent_profiles.clear()
        self._outbox.clear()
        self._commits.clear()

    def _take(self, piece: Piece) -> None:
        outbox, run, stretch = self._outbox, self._run(runs.TOP_EVENTS, piece.folder), piece.stretch
        thinner = self._thinner(run)
        for taken, payload in enumerate(stretch.payloads):
            if outbox.full:
                if taken:
                    self._commits.append(
                        partial(piece.commit, Stretch(cursor_after(stretch, taken), [], b""))
                    )
                self._count_thinned(thinner)
                self._send()
            if thinner is None:
                outbox.add(run, payload)
            else:
                for kept in thin_events(thinner, (payload,)):
                    outbox.add(run, kept)
        self._count_thinned(thinner)
        self._commits.append(partial(piece.commit, without_data(stretch)))
        if outbox.full:
            self._send()  # before the next piece is read, which may be large too

    def _thinner(self, run: str) -> Thinner[bytes] | None:
        if self._vertex.interval == Interval():
            return None
        return Thinner(self._vertex.interval, self._saved.thinned.setdefault(run, {}))

    def _count_thinned(self, thinner: Thinner[bytes] | None) -> None:
        if thinner and (count := thinner.take_thinned()):
            self._context.tally.skipped("interval", count=count)

    def _release_last_points(self) -> None:
        for run, series in self._saved.thinned.items():
            for payload in Thinner(self._vertex.interval, series).release():
                self._outbox.add(run, payload)

    def _send(self) -> None:
        batch = self._outbox.series()
        if not batch and not self._commits:
            return
        self._destination.write(self._saved.instance, batch)
        self._outbox.clear()
        for commit in self._commits:
            commit()
        self._commits.clear()
        if self._saved_tags != self._outbox.tags:
            self._saved_tags = self._outbox.tags
            self._context.state.save("kinds", self._outbox.kinds)
        self._context.state.save("cursors", self._saved)
        self._state_demand()

    def _send_profiles(self) -> None:
        files = [file for source in self._sources for file in source.profiles()]
        run_of = partial(self._run, runs.TOP_PROFILES)
        for session in profiles.sessions(files, self._saved.sent_profiles, run_of):
            self._destination.write(self._saved.instance, [session])
        if files:
            self._context.state.save("cursors", self._saved)

    def _state_demand(self) -> None:
        unread = sum(source.unread_bytes() for source in self._sources)
        self._context.allowance.vertex_requests.backlog = unread / BYTES_PER_REQUEST

    def _run(self, top: str, folder: str) -> str:
        return runs.run_name(folder, top, self._context.settings.identity, self._vertex.experiment)
