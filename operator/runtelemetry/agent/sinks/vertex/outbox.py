"""Turns event records into points, until there are enough for a request."""

import struct
from collections import defaultdict
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_FLOAT

from runtelemetry.agent.sinks.vertex.points import MAX_POINTS, Kind, Series, ValueType, timestamp
from runtelemetry.agent.tally import Tally

MAX_TAGS = 10_000  # of one pod, over all its runs
MAX_RECORD_BYTES = 8 * 1024 * 1024  # converting a record holds about ten copies of it
MAX_BYTES = 4 * 1024 * 1024  # of tensors and blobs
_SCALAR = Kind(ValueType.SCALAR, "scalars")
_FLOAT = struct.Struct("<f")

Kinds = dict[str, dict[str, Kind]]  # by run, then by tag


class Outbox:
    def __init__(self, kinds: Kinds, tally: Tally) -> None:
        self.kinds = kinds
        self.tags = sum(map(len, kinds.values()))
        self._tally = tally
        self._series: defaultdict[str, dict[str, Series]] = defaultdict(dict)
        self._count = self._size = self._last_width = 0

    @property
    def full(self) -> bool:
        """Whether another record like the last would make more than one request."""
        return self._count > 0 and (self._count + self._last_width > MAX_POINTS or self._size > MAX_BYTES)

    def series(self) -> list[Series]:
        return [each for run in self._series.values() for each in run.values() if each.points]

    def clear(self) -> None:
        self._series.clear()
        self._count = self._size = 0

    def add(self, run: str, payload: bytes) -> None:
        """The hot path: plain scalars are read here, and all else by TensorBoard's own conversions."""
        if len(payload) > MAX_RECORD_BYTES:
            self._tally.dropped("oversized", run, len(payload))
            return
        try:
            event = Event.FromString(payload)
        except DecodeError:
            self._tally.dropped("damaged", run, len(payload))
            return
        values = event.summary.value
        if not values:
            if event.WhichOneof("what") in ("graph_def", "tagged_run_metadata"):
                self._add_converted(run, event, None)
            return
        by_tag, step, when = self._series[run], event.step, timestamp(event.wall_time)
        for value in values:
            number = value.simple_value if value.HasField("simple_value") else _lone_float(value.tensor)
            series = by_tag.get(value.tag)
            if number is None or series is None or series.kind.plugin != "scalars":
                if number is None or not self._is_scalar(run, value):
                    self._add_converted(run, event, value)
                    continue
                series = self._series_for(run, value.tag, _SCALAR)
            if series:
                series.points[step] = when, number
        self._last_width = width = len(values)
        self._count += width

    def _is_scalar(self, run: str, value: Any) -> bool:
        known = self.kinds.get(run, {}).get(value.tag)
        plugin = value.metadata.plugin_data.plugin_name or (known and known.plugin)
        return bool(value.HasField("simple_value") or plugin == "scalars")

    def _add_converted(self, run: str, event: Any, value: Any) -> None:
        from runtelemetry.agent.sinks.vertex import summaries  # it brings NumPy

        label = f"{run}: {value.tag}" if value else run
        try:
            tag, kind, tensor = summaries.upgrade(event, value)
            kind = kind if kind.plugin else self.kinds.get(run, {}).get(tag, kind)
            if not (series := self._series_for(run, tag, kind)):
                return
            content = summaries.content(series.kind, tensor)
        except summaries.MALFORMED:
            self._tally.dropped("malformed", label)
            return
        series.points[event.step] = timestamp(event.wall_time), content
        self._size += tensor.ByteSize()
        self._count += value is None

    def _series_for(self, run: str, tag: str, kind: Kind) -> Series | None:
        """None if the point cannot be sent, which is then accounted for."""
        known = self.kinds.get(run, {}).get(tag)
        if known is None and self.tags < MAX_TAGS:
            known = self.kinds.setdefault(run, {})[tag] = kind
            self.tags += 1
            if self.tags == MAX_TAGS:
                self._tally.note(
                    f"A pod may send {MAX_TAGS} tags to Vertex AI. Keep steps and ids out of tags."
                )
        if kind.value_type is ValueType.NONE:
            self._tally.skipped("unsupported-kind", f"{run}: {tag} ({kind.plugin or 'no plugin'})")
        elif known is None:
            self._tally.dropped("too-many-tags", f"{run}: {tag}")
        elif known.plugin != kind.plugin:
            self._tally.dropped("conflicting-kind", f"{run}: {tag}")
        else:
            return self._series[run].setdefault(tag, Series(run, tag, known))
        return None


def _lone_float(tensor: Any) -> float | None:
    if packed := tensor.tensor_content:
        return _FLOAT.unpack(packed)[0] if len(packed) == _FLOAT.size and tensor.dtype == DT_FLOAT else None
    floats = tensor.float_val
    return floats[0] if len(floats) == 1 else None
