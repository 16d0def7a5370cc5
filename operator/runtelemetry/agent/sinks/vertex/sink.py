"""An experiment in an instance. It connects at the first write, and again if something is deleted."""

from functools import cached_property, partial

from runtelemetry.agent.discovery.files import is_for_tensorboard
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.runner import Runner
from runtelemetry.agent.pipeline.stages import Batch, Chunk, Receipt, Sink
from runtelemetry.agent.processors.summaries import thinning
from runtelemetry.agent.sinks.early_probe import EarlyProbe
from runtelemetry.agent.sinks.vertex import runs
from runtelemetry.agent.sinks.vertex.batch import Kinds, PointBatch
from runtelemetry.agent.sinks.vertex.calls import Calls
from runtelemetry.agent.sinks.vertex.catalog import Catalog
from runtelemetry.agent.sinks.vertex.instance import InstanceFinder
from runtelemetry.agent.sinks.vertex.metadata import Metadata
from runtelemetry.agent.sinks.vertex.points import Series
from runtelemetry.agent.sinks.vertex.probe import probe
from runtelemetry.agent.sinks.vertex.profiles import Profiles
from runtelemetry.agent.sinks.vertex.writer import Writer
from runtelemetry.agent.sources.bucket import BucketFiles
from runtelemetry.agent.sources.events import EventSource
from runtelemetry.errors import MissingError, ServiceError
from runtelemetry.stores import open_store
from runtelemetry.templates import identity_fields, render
from runtelemetry.vertex import ids
from runtelemetry.vertex.api import Api

INSTANCE = "vertex/instance"
WAIT_SECONDS = 1.0
_SHORTEST_WAIT_SECONDS = 0.01
# A request takes about this much of an event file. It only serves to ask for quota.
BYTES_PER_REQUEST = 200_000


class VertexSink(Sink):
    def __init__(self, context: Context) -> None:
        settings = context.settings
        assert settings.vertex
        self._context, self._vertex = context, settings.vertex
        fields = identity_fields(settings.identity)
        self._experiment = render(self._vertex.experiment, fields)
        self._finder, self._kinds = InstanceFinder(context, self._vertex), Kinds(context)
        self._used = context.state.table(INSTANCE, str)  # The instance that the positions refer to.
        self._profiles = Profiles(context, partial(self._run, runs.TOP_PROFILES), self._write)
        self._probe = EarlyProbe(context, lambda: probe(self._api, self._vertex))
        self._connection: tuple[Writer, Metadata] | None = None
        self._last_batch: PointBatch | None = None
        self._runners = [self._runner(context.queue)]
        self._bucket = None
        if self._vertex.source and settings.identity.leads_run:
            storage, url = settings.storage, render(self._vertex.source, fields)
            same_service = storage and storage.url.partition(":")[0] == url.partition(":")[0]
            store = open_store(url, storage.endpoint if storage and same_service else "")
            self._bucket = BucketFiles(context, store, is_for_tensorboard)
            self._runners.append(self._runner(self._bucket.queue))

    @cached_property
    def _api(self) -> Api:
        return Api(self._vertex.region)

    def flush(self) -> float | None:
        unreachable = None
        try:
            if self._bucket:
                self._bucket.look()
        except ServiceError as error:
            unreachable = error  # The watched paths need not wait for the bucket.
        used = self._used.get() or ""
        moved = used and self._finder.known(used) != used
        again = self._deliver(used) if moved or any(runner.has_work for runner in self._runners) else None
        if self._connection:
            self._connection[1].catch_up(finished=self._context.stop.draining)
        if unreachable:
            raise unreachable
        self._probe.if_idle()
        return again

    def batch(self, partition: str) -> Batch:
        self._state_demand()
        batch = PointBatch(self._kinds, partial(self._run, runs.TOP_EVENTS), self._write)
        batch.width = (self._last_batch or batch).width
        self._last_batch = batch
        return batch

    def skim(self, chunk: Chunk) -> None:
        """Some writers name a tag's kind only with its first point."""
        batch = PointBatch(self._kinds, partial(self._run, runs.TOP_EVENTS), self._write)
        batch.add(chunk)
        batch.series()

    def _runner(self, queue: FileQueue) -> Runner:
        processors = thinning(self._context, queue, self._vertex.interval)
        return Runner(self._context, EventSource(), self, processors, queue)

    def _deliver(self, used: str) -> float | None:
        context = self._context
        if not (instance := self._finder.find(used)):
            return WAIT_SECONDS
        if instance != used:
            if used:
                self._start_over(f"Everything is being sent again, to {instance}.")
            self._used.put("", instance)
        self._state_demand()
        if (delay := context.allowance.vertex_requests.delay()) and not context.stop.draining:
            # Read only when our turn has come, so that the request takes all there is by then.
            return min(max(delay, _SHORTEST_WAIT_SECONDS), context.settings.flush_seconds)
        try:
            for runner in self._runners:
                runner.flush([each for each in runner.queue.waiting() if each[1].kind == "events"])
            for queue in (runner.queue for runner in self._runners):
                self._profiles.send(queue, [each for each in queue.waiting() if each[1].kind != "events"])
        except MissingError:
            if self._connection:
                self._start_over("Something was deleted in Vertex AI, so everything is being sent again.")
            self._finder.doubt()
            raise
        context.allowance.vertex_requests.backlog = 0
        return None

    def _start_over(self, why: str) -> None:
        """The instance holds nothing that we can count on, and the files still hold everything."""
        self._context.ledger.note(why)
        self._connection = None
        self._profiles.forget()
        for runner in self._runners:
            runner.queue.send_again(lambda _: True)

    def _write(self, batch: list[Series], receipt: Receipt) -> None:
        if self._connection is None:
            calls = Calls(self._api, self._context)
            catalog = Catalog(calls, self._used.get() or "", self._experiment)
            self._connection = (
                Writer(calls, catalog, self._context),
                Metadata(self._api, catalog, self._context),
            )
        writer = self._connection[0]
        writer.write(batch, receipt)
        self._context.ledger.locate(
            ids.experiment_link(self._vertex.region, writer.catalog.experiment_in_replies)
        )

    def _state_demand(self) -> None:
        unread = sum(
            entry.unsent
            for each in self._runners
            for entry, _ in each.queue.waiting()
            if entry.kind == "events"
        )
        self._context.allowance.vertex_requests.backlog = unread / BYTES_PER_REQUEST

    def _run(self, top: str, folder: str) -> str:
        return runs.run_name(folder, top, self._context.settings.identity, self._vertex.experiment)
