"""An experiment in an instance. It connects at the first write, and again if something is deleted."""

from collections.abc import Callable

from runtelemetry.agent.context import Context
from runtelemetry.agent.sinks.vertex.calls import Calls, GoneError
from runtelemetry.agent.sinks.vertex.catalog import Catalog
from runtelemetry.agent.sinks.vertex.metadata import Metadata
from runtelemetry.agent.sinks.vertex.points import Series
from runtelemetry.agent.sinks.vertex.writer import Writer
from runtelemetry.vertex import ids
from runtelemetry.vertex.api import Api


class Destination:
    def __init__(self, context: Context, region: str, experiment: str, on_gone: Callable[[], None]) -> None:
        self._context, self._region, self._experiment, self._on_gone = context, region, experiment, on_gone
        self._api: Api | None = None
        self._instance = ""
        self._writer: Writer | None = None
        self._metadata: Metadata | None = None

    def write(self, instance: str, batch: list[Series]) -> None:
        if not batch:
            return
        try:
            if self._writer is None or instance != self._instance:
                self._writer = self._connect(instance)
            self._writer.write(batch)
        except GoneError:
            if self._writer:
                self._context.tally.note("Something was deleted in Vertex AI while this pod wrote to it.")
            self._writer = self._metadata = None
            self._on_gone()
            raise

    def update_experiments_page(self) -> None:
        if self._metadata:
            self._metadata.catch_up(finished=self._context.stop.draining)

    def _connect(self, instance: str) -> Writer:
        self._api = self._api or Api(self._region)
        calls = Calls(self._api, self._context)
        catalog = Catalog(calls, instance, self._experiment)
        self._context.tally.locate(ids.experiment_link(self._region, catalog.experiment))
        self._metadata = Metadata(self._api, catalog, self._context.tally)
        self._instance = instance
        return Writer(calls, catalog, self._context)
