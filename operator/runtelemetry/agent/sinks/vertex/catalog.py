"""The experiment, its runs and their series: created in batches, or adopted where they exist."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from runtelemetry.agent.pipeline.halving import send_by_halves
from runtelemetry.agent.sinks.vertex.calls import Calls
from runtelemetry.agent.sinks.vertex.points import Series
from runtelemetry.errors import ConflictError, RejectedError, ServiceError
from runtelemetry.vertex import ids, messages, rpc
from runtelemetry.vertex.api import PAGE_SIZE, pages

MAX_BATCH = 1000
# As on the experiments that the official uploader makes.
_LABELS = {"vertex_tensorboard_experiment_source": "vertex_experiment"}
T = TypeVar("T")


class Catalog:
    """What one instance is known to hold. After a MissingError, make a new one."""

    def __init__(self, calls: Calls, instance: str, experiment: str) -> None:
        self._calls = calls
        self._instance = instance
        self.experiment = f"{instance}/experiments/{ids.resource_id(experiment)}"
        self.experiment_in_replies = self.experiment  # Google names the project by its number.
        self.runs: dict[str, str] = {}  # full names, by display name
        self._series: dict[tuple[str, str], tuple[str, int] | None] = {}  # id and value type; None if refused
        with suppress(ConflictError):
            calls.call(
                rpc.create_tensorboard_experiment,
                parent=instance,
                tensorboard_experiment_id=ids.last_part(self.experiment),
                tensorboard_experiment={"display_name": experiment[: ids.MAX_ID], "labels": _LABELS},
            )

    @cached_property
    def blob_prefix(self) -> str:
        return self._calls.call(rpc.get_tensorboard, name=self._instance).blob_storage_path_prefix

    def prepare(self, series: list[Series]) -> None:
        for runs in _batches(dict.fromkeys(each.run for each in series if each.run not in self.runs)):
            self._create_runs(runs)
        for batch in _batches(self._unknown(series)):
            send_by_halves(batch, self._create_series, self._refuse)

    def series_id(self, series: Series) -> str | None:
        """None if Vertex AI refuses the series, or has one of that name that holds another type."""
        found = self._series[self.runs[series.run], series.tag]
        return found[0] if found and found[1] == series.kind.value_type else None

    def _create_runs(self, runs: list[str]) -> None:
        names = {run: f"{self.experiment}/runs/{ids.resource_id(run)}" for run in runs}
        requests: list[messages.NewRun] = [
            {
                "parent": self.experiment,
                "tensorboard_run_id": ids.last_part(name),
                "tensorboard_run": {"display_name": run},
            }
            for run, name in names.items()
        ]
        try:
            self._calls.call(rpc.batch_create_tensorboard_runs, parent=self.experiment, requests=requests)
        except ConflictError:
            # One that exists may have kept the others from being made.
            for run in runs if len(runs) > 1 else ():
                self._create_runs([run])
        self.runs.update(names)

    def _create_series(self, series: list[Series]) -> None:
        if not (series := self._unknown(series)):
            return
        requests = [self._request_for(each) for each in series]
        try:
            reply = self._calls.call(
                rpc.batch_create_tensorboard_time_series, parent=self.experiment, requests=requests
            )
        except ConflictError as error:
            for run in {self.runs[each.run] for each in series}:
                self._adopt_all(run)
            if len(self._unknown(series)) == len(series):
                raise ServiceError(f"a series is said to exist, but is not listed yet. {error}") from error
            self._create_series(series)
        else:
            self._adopt(reply.tensorboard_time_series)

    def _adopt_all(self, run: str) -> None:
        method = rpc.list_tensorboard_time_series
        for page in pages(
            lambda at: self._calls.call(method, parent=run, page_size=PAGE_SIZE, page_token=at)
        ):
            self._adopt(page.tensorboard_time_series)

    def _refuse(self, series: Series, _: RejectedError) -> None:
        self._series[self.runs[series.run], series.tag] = None

    def _request_for(self, series: Series) -> messages.NewSeries:
        resource: messages.SeriesFields = {
            "display_name": series.tag,
            "value_type": series.kind.value_type,
            "plugin_name": series.kind.plugin,
            "plugin_data": series.kind.plugin_data,
        }
        return {"parent": self.runs[series.run], "tensorboard_time_series": resource}

    def _adopt(self, resources: Iterable[messages.TimeSeries]) -> None:
        for resource in resources:
            *_, run_id, _, series_id = resource.name.split("/")
            self.experiment_in_replies = resource.name.partition("/runs/")[0]
            key = f"{self.experiment}/runs/{run_id}", resource.display_name
            self._series[key] = series_id, resource.value_type

    def _unknown(self, series: list[Series]) -> list[Series]:
        return [each for each in series if (self.runs[each.run], each.tag) not in self._series]


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    items = list(items)
    return (items[start : start + MAX_BATCH] for start in range(0, len(items), MAX_BATCH))
