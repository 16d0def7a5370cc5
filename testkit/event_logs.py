"""Event files with every kind of summary, for the tests of the Vertex sink."""

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.util.tensor_util import make_tensor_proto
from tensorboardX import SummaryWriter, summary

from runtelemetry.agent.sources.records import frame

NAME = "events.out.tfevents.1700000000.host"
SESSION = "2026_01_02_03_04_05"
PNG = b"\x89PNG\r\n\x1a\n and some pixels"


def record(step, *values, **fields):
    if values:
        fields["summary"] = {"value": values}
    return frame(Event(wall_time=1_700_000_000.25 + step, step=step, **fields).SerializeToString())


def scalars(steps, tags=("loss",), value=float):
    return b"".join(record(step, {"tag": tag, "simple_value": value(step)}) for step in steps for tag in tags)


def tensor(tag, plugin, data):
    value = {"tag": tag, "tensor": make_tensor_proto(data)}
    return value | {"metadata": {"plugin_data": {"plugin_name": plugin}}} if plugin else value


def image(step, tag="sample"):
    return record(step, {"tag": tag, "image": {"width": 3, "height": 2, "encoded_image_string": PNG}})


def append(folder, data):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / NAME).open("ab") as file:
        file.write(data)


def write_profile(folder, name, data):
    session = folder / "plugins/profile" / SESSION
    session.mkdir(parents=True, exist_ok=True)
    (session / name).write_bytes(data)


def write_every_kind(folder):
    """By tensorboardX, but for the kinds that it needs PyTorch or Pillow for."""
    generator = np.random.default_rng(0)
    with SummaryWriter(str(folder)) as writer:
        for step in range(5):
            writer.add_scalar("train/loss", 1 / (step + 1), step)
            writer.add_histogram("weights", generator.normal(size=100), step)
            writer.add_text("sample", f"text {step}", step)
        writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.8]), 0)
        for part in summary.hparams({"rate": 0.1}, {"accuracy": 0.9}):
            writer.file_writer.add_summary(part)
    weights = {"value": {"s": b"w" * 5000}}
    graph = GraphDef(node=[{"name": "dense", "op": "Const", "attr": weights}]).SerializeToString()
    append(folder / "eval", record(0, graph_def=graph) + image(0) + image(1))
    append(folder / "eval", record(7, tensor("accuracy", "scalars", np.float32(0.5))))
    append(folder / "eval", record(8, tensor("accuracy", "", np.float32(0.75))))
    append(folder / "eval", record(9, tensor("tokens", "scalars", np.int64(2**40))))
    write_profile(folder, "host.xplane.pb", b"planes")
    write_profile(folder, "host.trace.json.gz", b"trace")
