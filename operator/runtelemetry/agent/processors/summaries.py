"""What event records say. Importing this loads protobuf, so do it only where records must be decoded."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.stages import Processor
from runtelemetry.agent.processors.interval import RESTART, Point, Thinning
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.settings import Interval

_METRIC_PLUGINS = ("", "scalars", "histograms")  # A writer may name a tag's plugin only with its first point.
_FORMATS = {
    types_pb2.DT_HALF: "e",
    types_pb2.DT_FLOAT: "f",
    types_pb2.DT_DOUBLE: "d",
    types_pb2.DT_INT32: "i",
    types_pb2.DT_INT64: "q",
}
_FLOAT = struct.Struct("<f")


@dataclass(slots=True)
class Column:
    """The points of one tag."""

    steps: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)


class Decoded:
    """The records of one run folder: scalars in columns by tag, and all else as it came."""

    def __init__(self, is_scalar: Callable[[str], bool]) -> None:
        """`is_scalar` tells whether a tag whose plugin is not named again was a scalar's before."""
        self.scalars: dict[str, Column] = {}
        self.others: list[tuple[Any, Any]] = []  # Each is an Event, and one of its values or None.
        self.undecodable: list[bytes] = []
        self.points = 0
        self.width = 1  # How many points the last record held.
        self._is_scalar = is_scalar

    def add(self, payloads: list[bytes]) -> None:
        """This is the hot loop of every sink that takes points."""
        columns, decode = self.scalars, Event.FromString
        for payload in payloads:
            try:
                event = decode(payload)
            except DecodeError:
                self.undecodable.append(payload)
                continue
            values, step, seconds = event.summary.value, event.step, event.wall_time
            if not values:
                self.others.append((event, None))
                continue
            for value in values:
                tag, number = value.tag, value.simple_value
                column = columns.get(tag)
                if not number and not value.HasField("simple_value"):
                    number = _lone_number(value.tensor) if column or self._names_scalar(value) else None
                    if number is None:
                        self.others.append((event, value))
                        continue
                if column is None:
                    column = columns[tag] = Column()
                column.steps.append(step)
                column.times.append(seconds)
                column.values.append(number)
            self.width = len(values)
            self.points += self.width

    def _names_scalar(self, value: Any) -> bool:
        plugin = value.metadata.plugin_data.plugin_name
        return plugin == "scalars" if plugin else self._is_scalar(value.tag)


def thinning(
    context: Context, queue: FileQueue, interval: Interval, reason: Reason = Reason.INTERVAL
) -> list[Processor]:
    """The processors that an interval needs. With none, every point passes."""
    return [Thinning(context, queue, "events", interval, reason, point_of)] if interval != Interval() else []


def point_of(_: WatchedFile, payload: bytes) -> Point | None:
    """Only scalars and histograms are thinned. Records pass whole, so tags that share one are one series."""
    try:
        event = Event.FromString(payload)
    except DecodeError:
        return None
    values = event.summary.value
    if not values:
        return RESTART if event.session_log.status == SessionLog.START else None
    finite = [_is_finite(value) for value in values]
    if None in finite:
        return None
    return Point("\n".join([value.tag for value in values]), event.step, event.wall_time, all(finite))


def _is_finite(value: Any) -> bool | None:
    """None if the value is not a per-step metric."""
    encoding = value.WhichOneof("value")
    if encoding == "simple_value":
        return math.isfinite(value.simple_value)
    if encoding == "histo":
        return math.isfinite(value.histo.sum)
    if encoding != "tensor" or value.metadata.plugin_data.plugin_name not in _METRIC_PLUGINS:
        return None
    numbers = _numbers(value.tensor)
    return None if numbers is None else all(map(math.isfinite, numbers))


def _lone_number(tensor: Any) -> float | None:
    packed = tensor.tensor_content
    if len(packed) == _FLOAT.size and tensor.dtype == types_pb2.DT_FLOAT:
        return float(_FLOAT.unpack(packed)[0])
    numbers = (not packed and tensor.float_val) or _numbers(tensor)
    return float(numbers[0]) if numbers and len(numbers) == 1 else None


def _numbers(tensor: Any) -> tuple[float, ...] | None:
    if (code := _FORMATS.get(tensor.dtype)) is None:
        return None
    packed = tensor.tensor_content or b"".join(struct.pack("<H", bits & 0xFFFF) for bits in tensor.half_val)
    unpacked = struct.unpack_from(f"<{len(packed) // struct.calcsize(code)}{code}", packed)
    return (*tensor.float_val, *tensor.double_val, *tensor.int_val, *tensor.int64_val, *unpacked)
