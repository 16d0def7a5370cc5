"""Summaries of every age and kind, brought into today's form by TensorBoard's own code."""

import hashlib
import io
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard import data_compat, dataclass_compat
from tensorboard.backend.process_graph import prepare_graph_for_ui
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.util.tensor_util import make_ndarray

from runtelemetry.agent.sinks.vertex.points import Blob, Kind, ValueType
from runtelemetry.errors import ConflictError
from runtelemetry.stores import Store

# What these conversions raise for a summary that its writer got wrong.
MALFORMED = (ValueError, TypeError, KeyError, IndexError, DecodeError)
_PLUGINS = ("scalars", "histograms", "distributions", "text", "hparams", "images", "graphs")


def upgrade(event: Any, value: Any) -> tuple[str, Kind, Any]:
    """The tag, kind and tensor of one value, or with no value, of an event that holds a graph."""
    if value is not None:
        event = Event(summary={"value": [data_compat.migrate_value(value)]})
    (value,) = dataclass_compat.migrate_event(event, {})[-1].summary.value
    plugin = value.metadata.plugin_data
    if plugin.plugin_name not in _PLUGINS:
        return value.tag, Kind(ValueType.NONE, plugin.plugin_name), value.tensor
    kind = Kind(ValueType(value.metadata.data_class), plugin.plugin_name, plugin.content)
    return value.tag, kind, value.tensor


def content(kind: Kind, tensor: Any) -> float | bytes | list[Blob]:
    if kind.value_type is ValueType.TENSOR:
        return bytes(tensor.SerializeToString())
    if kind.value_type is ValueType.SCALAR:
        if any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
            raise ValueError("a scalar is one number")
        return float(make_ndarray(tensor).item())
    if len(tensor.tensor_shape.dim) != 1:
        raise ValueError("a sequence of blobs has one dimension")
    return [_blob(_slim_graph(data) if kind.plugin == "graphs" else data) for data in tensor.string_val]


def _slim_graph(data: bytes) -> bytes:
    """Without the weights, which the page does not show."""
    graph = GraphDef.FromString(data)
    prepare_graph_for_ui(graph)
    return bytes(graph.SerializeToString(deterministic=True))


def _blob(data: bytes) -> Blob:
    """Named after its content, so that sending it again leaves no second copy."""

    def store_at(store: Store, key: str) -> bool:
        with suppress(ConflictError):
            store.upload(key, io.BytesIO(data), len(data), create_only=True)
        return True

    return Blob(hashlib.sha256(data).hexdigest()[:32], store_at)
