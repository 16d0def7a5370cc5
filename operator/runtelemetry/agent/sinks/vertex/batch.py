"""Turns event records into series of points, until there are enough for a request."""

from collections.abc import Callable
from typing import Any

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.stages import Batch, Chunk, Positions, Receipt
from runtelemetry.agent.processors.summaries import Decoded
from runtelemetry.agent.sinks.vertex.points import MAX_POINTS, Kind, Series, ValueType
from runtelemetry.agent.sources.records import FRAME_BYTES
from runtelemetry.contract.reasons import Reason

MAX_TAGS = 10_000  # This is for one pod, over all its runs.
MAX_RECORD_BYTES = 8 * 1024 * 1024  # Converting a record holds about ten copies of it.
MAX_BYTES = 4 * 1024 * 1024  # A batch takes this much of tensors and blobs.
KINDS = "vertex/kinds"
_SCALAR = Kind(ValueType.SCALAR, "scalars")


class Kinds:
    """What each tag's first point said about it, by run."""

    def __init__(self, context: Context) -> None:
        self._ledger, self._table = context.ledger, context.state.table(KINDS, Kind)
        self._known = dict(self._table.items())

    def get(self, run: str, tag: str) -> Kind | None:
        return self._known.get(f"{run}\0{tag}")

    def learn(self, run: str, tag: str, kind: Kind) -> Kind | None:
        """The kind that stands for this tag. None if there is no room for another."""
        if (key := f"{run}\0{tag}") not in self._known and len(self._known) < MAX_TAGS:
            self._known[key] = kind
            self._table.put(key, kind)
            if len(self._known) == MAX_TAGS:
                self._ledger.note(
                    f"A pod may send {MAX_TAGS} tags to Vertex AI. Keep steps and ids out of tags."
                )
        return self._known.get(key)


class PointBatch(Batch):
    def __init__(
        self, kinds: Kinds, run_of: Callable[[str], str], write: Callable[[list[Series], Receipt], None]
    ) -> None:
        self.width = MAX_POINTS  # How many points the last record held. Until one has shown, we go singly.
        self._kinds, self._run_of, self._write = kinds, run_of, write
        self._decoded: dict[str, Decoded] = {}
        self._series: dict[tuple[str, str], Series] = {}
        self._receipt = Receipt()
        self._points = self._size = 0

    def room(self) -> int:
        return 0 if self._size > MAX_BYTES else (MAX_POINTS - self._points) // self.width or not self._points

    def add(self, chunk: Chunk) -> None:
        run, payloads = self._run_of(chunk.file.folder), chunk.records
        if chunk.end.offset - chunk.start > MAX_RECORD_BYTES:
            self._lose(Reason.OVERSIZED, run, [each for each in payloads if len(each) > MAX_RECORD_BYTES])
            payloads = [each for each in payloads if len(each) <= MAX_RECORD_BYTES]
        if run not in self._decoded:
            self._decoded[run] = Decoded(
                lambda tag: (self._kinds.get(run, tag) or Kind(ValueType.NONE, "")).plugin == "scalars"
            )
        decoded = self._decoded[run]
        self._points -= decoded.points
        decoded.add(payloads)
        self._points, self.width = (
            self._points + decoded.points,
            decoded.width if decoded.points else self.width,
        )
        self._lose(Reason.DAMAGED, run, decoded.undecodable)
        if decoded.others:
            self._take_columns(run)  # The first point of a tag decides its kind.
        for event, value in decoded.others:
            if value is not None or event.WhichOneof("what") in ("graph_def", "tagged_run_metadata"):
                self._add_converted(run, event, value)
        decoded.undecodable.clear()
        decoded.others.clear()

    def series(self) -> list[Series]:
        for run in self._decoded:
            self._take_columns(run)
        return [each for each in self._series.values() if each.points]

    def export(self, positions: Positions) -> Receipt:
        if series := self.series():
            self._write(series, self._receipt)
        return self._receipt

    def close(self) -> None:
        self._series.clear()

    def _take_columns(self, run: str) -> None:
        columns = self._decoded[run].scalars
        for tag, column in columns.items():
            if series := self._series_for(run, tag, _SCALAR, len(column.steps)):
                series.points.update(
                    zip(column.steps, zip(column.times, column.values, strict=True), strict=True)
                )
        columns.clear()

    def _lose(self, reason: Reason, run: str, payloads: list[bytes]) -> None:
        self._receipt.lost += (omission(reason, run, len(each) + FRAME_BYTES) for each in payloads)

    def _add_converted(self, run: str, event: Any, value: Any) -> None:
        from runtelemetry.agent.sinks.vertex import summaries  # It brings NumPy.

        try:
            tag, kind, tensor = summaries.upgrade(event, value)
            kind = kind if kind.plugin else self._kinds.get(run, tag) or kind
            if not (series := self._series_for(run, tag, kind, 1)):
                return
            series.points[event.step] = event.wall_time, summaries.content(series.kind, tensor)
        except summaries.MALFORMED:
            self._receipt.lost.append(omission(Reason.MALFORMED, f"{run}: {value.tag}" if value else run))
            return
        self._size += tensor.ByteSize()
        self._points += value is None

    def _series_for(self, run: str, tag: str, kind: Kind, points: int) -> Series | None:
        """None if the points cannot be sent, which is then accounted for."""
        known, label, receipt = self._kinds.learn(run, tag, kind), f"{run}: {tag}", self._receipt
        if kind.value_type is ValueType.NONE:
            receipt.skipped.append(
                omission(Reason.UNSUPPORTED_KIND, f"{label} ({kind.plugin or 'no plugin'})")
            )
        elif known is None or known.plugin != kind.plugin:
            receipt.lost.append(
                omission(Reason.CONFLICTING_KIND if known else Reason.TOO_MANY_TAGS, label, count=points)
            )
        else:
            return self._series.setdefault((run, tag), Series(run, tag, known))
        return None
