"""Turns event records into MLflow's metrics and params."""

import math
from collections.abc import Callable
from itertools import repeat
from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.stages import Batch, Chunk, Positions, Receipt
from runtelemetry.agent.processors.summaries import Decoded
from runtelemetry.agent.sources.records import FRAME_BYTES
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.settings import Identity
from runtelemetry.mlflow import keys

MAX_POINTS = 5000
_NOT_FINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}  # JSON has no numbers for these, or for NaN.


class Metric(msgspec.Struct, gc=False):
    """MLflow keeps only one of several that are equal, so nothing here may depend on when it is sent."""

    key: str
    value: float | str
    timestamp: int
    step: int


class MetricBatch(Batch):
    def __init__(self, identity: Identity, write: Callable[["MetricBatch"], None]) -> None:
        self.metrics: list[Metric] = []
        self.params: list[tuple[str, str]] = []
        self.receipt = Receipt()
        self._identity, self._write, self._others = identity, write, 0

    def room(self) -> int:
        return MAX_POINTS - len(self.metrics) - self._others

    def add(self, chunk: Chunk) -> None:
        decoded = Decoded(is_scalar=lambda _: True)
        decoded.add(chunk.records)
        for tag, column in decoded.scalars.items():
            key, values = keys.metric_key(self._identity, chunk.file.folder, tag), column.values
            if not math.isfinite(sum(values)):
                values = ["NaN" if math.isnan(each) else _NOT_FINITE.get(each, each) for each in values]
            times = [int(seconds * 1000) if 0 < seconds < 1e15 else 0 for seconds in column.times]
            self.metrics += map(Metric, repeat(key), values, times, column.steps)
        for payload in decoded.undecodable:
            self.receipt.lost.append(omission(Reason.DAMAGED, chunk.file.name, len(payload) + FRAME_BYTES))
        for _, value in decoded.others:
            if value is not None:
                self._add_other(value)
        self._others += len(decoded.others) + len(decoded.undecodable)

    def export(self, positions: Positions) -> Receipt:
        self._write(self)
        return self.receipt

    def _add_other(self, value: Any) -> None:
        plugin = value.metadata.plugin_data
        if plugin.plugin_name != "hparams":
            self.receipt.skipped.append(omission(Reason.UNSUPPORTED_KIND, value.tag, value.ByteSize()))
            return
        try:
            hparams = HParamsPluginData.FromString(plugin.content).session_start_info.hparams
        except DecodeError:
            self.receipt.lost.append(omission(Reason.MALFORMED, value.tag, value.ByteSize()))
            return
        self.params += ((keys.accepted(name), _text(hparams[name])) for name in sorted(hparams))


def _text(value: Any) -> str:
    """TensorBoard keeps every number as a float, and a batch size of 32 should read so."""
    if value.HasField("number_value"):
        return repr(value.number_value).removesuffix(".0")
    try:
        return str(MessageToDict(value))
    except ValueError:  # It is a list with a NaN in it.
        return str(value)
