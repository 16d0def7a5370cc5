"""Writes points in as few requests as will do, and finds the ones that Vertex AI rejects."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from runtelemetry.agent.context import Context
from runtelemetry.agent.sinks.vertex.blobs import Blobs
from runtelemetry.agent.sinks.vertex.calls import Calls, RejectedError, TooLargeError
from runtelemetry.agent.sinks.vertex.catalog import Catalog
from runtelemetry.agent.sinks.vertex.points import MAX_POINTS, Series, ValueType
from runtelemetry.vertex.api import request

MAX_REQUEST_BYTES = 1024 * 1024  # Google states no limit; a refusal lowers this one
# After this many lone points in a row, it is the series that is refused. Finding each costs two requests.
MAX_REJECTED_IN_A_ROW = 16
_METHOD = "WriteTensorboardExperimentData"

Part = list[Series]


@dataclass
class _Result:
    """Tallied only once the whole batch is through, since a failure means that all of it is sent again."""

    points: int = 0
    size: int = 0
    dropped: Counter[tuple[str, str]] = field(default_factory=Counter)  # by reason and series
    rejected_in_a_row: Counter[str] = field(default_factory=Counter)


class Writer:
    def __init__(self, calls: Calls, catalog: Catalog, context: Context) -> None:
        self.catalog = catalog
        self._calls = calls
        self._blobs = Blobs(catalog, context)
        self._tally = context.tally
        self._max_bytes = MAX_REQUEST_BYTES
        self._refused_values: set[str] = set()  # of "nan", "inf" and "-inf"

    def write(self, batch: Part) -> None:
        self.catalog.prepare(batch)
        result = _Result()
        parts = [[ready for each in batch if (ready := self._ready(each, result))]]
        while parts:
            if part := self._without_hopeless(parts.pop(), result):
                parts += reversed(self._send(part, result))
        for (reason, label), count in result.dropped.items():
            self._tally.dropped(reason, label, count=count)
        if result.points:
            last_step = max(next(reversed(each.points)) for each in batch)
            self._tally.sent(result.points, result.size, last_step)

    def _ready(self, series: Series, result: _Result) -> Series | None:
        if self.catalog.series_id(series) is None:
            result.dropped["rejected", series.label] += len(series.points)
            return None
        if series.kind.value_type is not ValueType.BLOB_SEQUENCE:
            return series
        if not (uploaded := self._blobs.upload(series)):
            result.dropped["no-blob-bucket", series.label] += len(series.points)
        return uploaded

    def _without_hopeless(self, part: Part, result: _Result) -> Part:
        hopeless = [each for each in part if result.rejected_in_a_row[each.label] >= MAX_REJECTED_IN_A_ROW]
        part = [each for each in part if result.rejected_in_a_row[each.label] < MAX_REJECTED_IN_A_ROW]
        if self._refused_values:
            part, refused = _partition(part, lambda value: _oddity(value) in self._refused_values)
            hopeless += refused
        for each in hopeless:
            result.dropped["rejected", each.label] += len(each.points)
        return part

    def _send(self, part: Part, result: _Result) -> list[Part]:
        """Returns the smaller parts to try instead, if this one will not do."""
        count = sum(len(each.points) for each in part)
        if count > MAX_POINTS:
            return _split(part, MAX_POINTS)
        body = self._request(part)
        size = body.ByteSize()
        if size > self._max_bytes and count > 1:
            return _split(part, count // 2)
        try:
            self._calls.send(_METHOD, body)
        except RejectedError as error:
            if count == 1:
                self._give_up(part[0], error, result)
                return []
            if isinstance(error, TooLargeError):
                self._max_bytes = size * 3 // 4
            finite, others = _partition(part, _oddity)
            return [finite, others] if finite and others else _split(part, count // 2)
        result.points += count
        result.size += size
        for each in part:
            del result.rejected_in_a_row[each.label]
        return []

    def _give_up(self, series: Series, error: RejectedError, result: _Result) -> None:
        ((_, value),) = series.points.values()
        if oddity := _oddity(value):
            self._refused_values.add(oddity)
        else:
            result.rejected_in_a_row[series.label] += 1
        result.dropped["rejected", series.label] += 1
        self._tally.note(f"Vertex AI rejected a point: {error}")

    def _request(self, part: Part) -> Any:
        body = request(_METHOD, tensorboard_experiment=self.catalog.experiment)
        runs: dict[str, Any] = {}
        for series in part:
            if series.run not in runs:
                runs[series.run] = body.write_run_data_requests.add(
                    tensorboard_run=self.catalog.runs[series.run]
                )
            data = runs[series.run].time_series_data.add(
                tensorboard_time_series_id=self.catalog.series_id(series), value_type=series.kind.value_type
            )
            _add_points(data.values.add, series)
        return body


def _add_points(add: Callable[..., Any], series: Series) -> None:
    is_scalar = series.kind.value_type is ValueType.SCALAR
    for step, ((seconds, nanos), value) in series.points.items():
        point = add()
        point.step = step
        wall_time = point.wall_time
        wall_time.seconds, wall_time.nanos = seconds, nanos
        if is_scalar:
            point.scalar.value = value
        elif series.kind.value_type is ValueType.TENSOR:
            point.tensor.value = value
        else:
            point.blobs.SetInParent()
            for blob_id in value:
                point.blobs.values.add(id=blob_id)


def _oddity(value: object) -> str:
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else ""


def _partition(part: Part, test: Callable[[Any], object]) -> tuple[Part, Part]:
    """The points whose values fail the test, and those that pass it."""
    sides: tuple[Part, Part] = [], []
    for series in part:
        for side, passes in zip(sides, (False, True), strict=True):
            points = {step: point for step, point in series.points.items() if bool(test(point[1])) is passes}
            if points:
                side.append(replace(series, points=points))
    return sides


def _split(part: Part, count: int) -> list[Part]:
    """The first `count` points, and the rest."""
    first, rest = [], []
    for series in part:
        points = iter(series.points.items())
        if head := dict(islice(points, count)):
            first.append(replace(series, points=head))
        if tail := dict(points):
            rest.append(replace(series, points=tail))
        count -= len(head)
    return [first, rest]
