"""Event files to write in tests, and what TensorBoard makes of a bucket."""

import random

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


def scalar_records(steps, tags=10, seed=0):
    """Framed records for the given steps, one for each tag, as summary writers make them."""
    generator = random.Random(seed)
    for step in steps:
        for tag in range(tags):
            event = Event(wall_time=_START + step + 1, step=step)
            event.summary.value.add(tag=f"train/metric_{tag}", simple_value=generator.random())
            yield frame(event.SerializeToString())


def bulky_record(step, size, seed=0):
    """One framed image record of about `size` incompressible bytes."""
    event = Event(wall_time=_START + step + 1, step=step)
    image = event.summary.value.add(tag="sample").image
    image.encoded_image_string = random.Random(f"{seed}/{step}").randbytes(size)
    return frame(event.SerializeToString())


def write_event_file(folder, steps, tags=10, seed=0):
    """A whole event file of `steps` x `tags` scalars."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / NAME).open("wb") as file:
        file.write(header())
        file.writelines(scalar_records(range(steps), tags, seed))
    return folder / NAME


class TensorBoard:
    """One run as a live TensorBoard follows it. For s3://, set the environment of the `minio` fixture."""

    def __init__(self, url):
        self._accumulator = EventAccumulator(url.removeprefix("file://"), size_guidance={"tensors": 0})

    def steps(self, tag="loss"):
        self._accumulator.Reload()
        known = tag in self._accumulator.Tags()["tensors"]
        return [event.step for event in self._accumulator.Tensors(tag)] if known else []
