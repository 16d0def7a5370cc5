"""Event files to write in tests, and what TensorBoard makes of a bucket."""

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.sources.records import frame

NAME = "events.out.tfevents.1700000000.host.1.0"
_START = 1_700_000_000


def header(at=0):
    return frame(Event(wall_time=_START + at, file_version="brain.Event:2").SerializeToString())


def point(step, tag="loss", bulk=0):
    """A framed scalar, with `bulk` bytes of ballast."""
    event = Event(wall_time=_START + 1 + step, step=step)
    event.summary.value.add(tag=tag, simple_value=step, node_name="x" * bulk)
    return frame(event.SerializeToString())


def write(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.writelines(records)


class TensorBoard:
    """One run as a live TensorBoard follows it. For s3://, set the environment of the `minio` fixture."""

    def __init__(self, url):
        self._accumulator = EventAccumulator(url.removeprefix("file://"), size_guidance={"tensors": 0})

    def steps(self, tag="loss"):
        self._accumulator.Reload()
        known = tag in self._accumulator.Tags()["tensors"]
        return [event.step for event in self._accumulator.Tensors(tag)] if known else []
