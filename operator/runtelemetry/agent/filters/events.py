"""`logInterval` for event records. Importing this loads protobuf, so do it only when an interval is set."""

import math
import struct
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.filters.interval import Thinner

# A writer may give a tag's plugin only with its first point.
_METRIC_PLUGINS = ("", "scalars", "histograms")
_FLOAT_FORMATS = {types_pb2.DT_HALF: "e", types_pb2.DT_FLOAT: "f", types_pb2.DT_DOUBLE: "d"}
_MAX_HELD_BYTES = 64 * 1024


def thin_events(thinner: Thinner[bytes], payloads: Iterable[bytes]) -> list[bytes]:
    """Thin scalars and histograms, and keep all else. Use one `Thinner` for each run folder.

    Records pass whole and unchanged, so the tags that share a record are one series.
    """
    kept: list[bytes] = []
    for payload in payloads:
        try:
            event = Event.FromString(payload)
        except DecodeError:
            kept.append(payload)
            continue
        values = event.summary.value
        finite = [_is_finite(value) for value in values]
        if not finite or None in finite or len(payload) > _MAX_HELD_BYTES:
            kept.append(payload)
        else:
            series = "\n".join([value.tag for value in values])
            kept += thinner.offer(series, event.step, event.wall_time, all(finite), payload)
    return kept


def _is_finite(value: Any) -> bool | None:
    """None if the value is not a per-step metric."""
    encoding = value.WhichOneof("value")
    if encoding == "simple_value":
        return math.isfinite(value.simple_value)
    if encoding == "histo":
        return math.isfinite(value.histo.sum)
    if encoding != "tensor" or value.metadata.plugin_data.plugin_name not in _METRIC_PLUGINS:
        return None
    tensor = value.tensor
    if (code := _FLOAT_FORMATS.get(tensor.dtype)) is None:
        return None
    packed = tensor.tensor_content or b"".join(struct.pack("<H", bits & 0xFFFF) for bits in tensor.half_val)
    unpacked = struct.unpack_from(f"<{len(packed) // struct.calcsize(code)}{code}", packed)
    return all(map(math.isfinite, (*tensor.float_val, *tensor.double_val, *unpacked)))
