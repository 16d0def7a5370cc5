"""Writes points in as few requests as will do, and finds the ones that Vertex AI rejects."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain, groupby, repeat
from math import floor, isfinite
from operator import itemgetter

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.halving import halves, send_by_halves
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.stages import Receipt
from runtelemetry.agent.sinks.vertex.blobs import Blobs
from runtelemetry.agent.sinks.vertex.calls import Calls
from runtelemetry.agent.sinks.vertex.catalog import Catalog
from runtelemetry.agent.sinks.vertex.points import MAX_POINTS, Series, ValueType
from runtelemetry.contract.reasons import Reason
from runtelemetry.errors import RejectedError, TooLargeError
from runtelemetry.vertex import messages, rpc
from runtelemetry.vertex.api import request

MAX_REQUEST_BYTES = 1024 * 1024  # Google states no limit, and a refusal lowers this one.
# After this many lone points in a row, it is the series that is refused. Finding each costs two requests.
MAX_REJECTED_IN_A_ROW = 16
_METHOD = rpc.write_tensorboard_experiment_data
_YEAR_10000 = 253_402_300_800

_Point = tuple[Series, int]  # A series and one of its steps.


class Writer:
    def __init__(self, calls: Calls, catalog: Catalog, context: Context) -> None:
        self._calls, self.catalog, self._ledger = calls, catalog, context.ledger
        self._blobs = Blobs(catalog, context)
        self._max_bytes = MAX_REQUEST_BYTES
        self._refused_values: set[str] = set()  # These are among "nan", "inf" and "-inf".
        self._rejected_in_a_row: Counter[str] = Counter()

    def write(self, batch: list[Series], receipt: Receipt) -> None:
        self.catalog.prepare(batch)
        self._rejected_in_a_row.clear()
        ready = [series for each in batch if (series := self._ready(each, receipt))]
        points = list(chain.from_iterable(zip(repeat(series), series.points) for series in ready))
        for start in range(0, len(points), MAX_POINTS):
            send_by_halves(
                points[start : start + MAX_POINTS],
                lambda part: self._send(self._without_hopeless(part, receipt), receipt),
                lambda point, error: self._give_up(point, error, receipt),
                _split,
            )

    def _ready(self, series: Series, receipt: Receipt) -> Series | None:
        if self.catalog.series_id(series) is None:
            reason = Reason.REJECTED
        elif series.kind.value_type is not ValueType.BLOB_SEQUENCE:
            return series
        elif uploaded := self._blobs.upload(series):
            return uploaded
        else:
            reason = Reason.NO_BLOB_BUCKET
        receipt.lost.append(omission(reason, series.label, count=len(series.points)))
        return None

    def _without_hopeless(self, part: list[_Point], receipt: Receipt) -> list[_Point]:
        def is_hopeless(point: _Point) -> bool:
            rejections = self._rejected_in_a_row[point[0].label]
            return rejections >= MAX_REJECTED_IN_A_ROW or _oddity(point) in self._refused_values

        if self._refused_values or self._rejected_in_a_row:
            receipt.lost += (
                omission(Reason.REJECTED, series.label) for series, _ in filter(is_hopeless, part)
            )
            # The list is changed in place, so that these points are not in its halves to be counted again.
            part[:] = [point for point in part if not is_hopeless(point)]
        return part

    def _send(self, part: list[_Point], receipt: Receipt) -> None:
        if not part:
            return
        body: messages.WriteTensorboardExperimentDataRequest = request(
            _METHOD, tensorboard_experiment=self.catalog.experiment
        )
        runs, labels = {}, []
        for series, points in groupby(part, itemgetter(0)):
            if series.run not in runs:
                runs[series.run] = body.write_run_data_requests.add()
                runs[series.run].tensorboard_run = self.catalog.runs[series.run]
            data = runs[series.run].time_series_data.add()
            data.tensorboard_time_series_id = self.catalog.series_id(series) or ""
            data.value_type = series.kind.value_type
            _add_points(data.values.add, series, map(itemgetter(1), points))
            labels.append(series.label)
        size = body.ByteSize()
        if size > self._max_bytes and len(part) > 1:
            raise TooLargeError(f"a request of {size} bytes")
        try:
            self._calls.send(_METHOD, body)
        except TooLargeError:
            self._max_bytes = size * 3 // 4 if len(part) > 1 else self._max_bytes
            raise
        receipt.items += len(part)
        receipt.size += size
        receipt.last_step = max(receipt.last_step or 0, max(map(itemgetter(1), part)))
        for label in labels:
            del self._rejected_in_a_row[label]

    def _give_up(self, point: _Point, error: RejectedError, receipt: Receipt) -> None:
        if oddity := _oddity(point):
            self._refused_values.add(oddity)
        else:
            self._rejected_in_a_row[point[0].label] += 1
        receipt.lost.append(omission(Reason.REJECTED, point[0].label))
        self._ledger.note(f"Vertex AI rejected a point: {error}")


def _add_points(add: Callable[[], messages.Point], series: Series, steps: Iterable[int]) -> None:
    is_scalar, values = series.kind.value_type is ValueType.SCALAR, series.points
    for step in steps:
        seconds, value = values[step]
        point = add()
        point.step = step
        wall_time = point.wall_time
        if 0 < seconds < _YEAR_10000:
            wall_time.seconds = whole = floor(seconds)
            wall_time.nanos = floor((seconds - whole) * 1e9 + 0.5) % 1_000_000_000
        else:
            wall_time.SetInParent()
        if is_scalar:
            point.scalar.value = value
        elif series.kind.value_type is ValueType.TENSOR:
            point.tensor.value = value
        else:
            point.blobs.SetInParent()
            for blob_id in value:
                point.blobs.values.add().id = blob_id


def _oddity(point: _Point) -> str:
    value = point[0].points[point[1]][1]
    return repr(value) if isinstance(value, float) and not isfinite(value) else ""


def _split(part: list[_Point], error: RejectedError) -> list[list[_Point]]:
    """Values that are not finite are the likeliest cause, so they are set apart first."""
    sides = [point for point in part if not _oddity(point)], [point for point in part if _oddity(point)]
    return list(sides) if all(sides) and not isinstance(error, TooLargeError) else halves(part, error)
