"""Event files to the fake Vertex AI: the agent beside Google's own uploader."""

import random
import tempfile
from functools import partial
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.util.tensor_util import make_tensor_proto

from benchmarks import harness
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.agent.sources.records import frame
from runtelemetry.contract.settings import Storage
from testkit import event_files, event_logs
from testkit.official_uploader import contents, google, peer_python, run_agent, run_peer

TAGS = 50
PEER = "the official uploader"


def one_each(steps):
    return event_files.scalar_records(range(steps), TAGS)


def all_in_one(steps):
    generator = random.Random(0)
    for step in range(steps):
        values = ({"tag": f"metric_{tag}", "simple_value": generator.random()} for tag in range(TAGS))
        yield event_logs.record(step, *values)


def as_tensors(steps):
    for record in one_each(steps):
        event = Event.FromString(record[12:-4])
        (value,) = event.summary.value
        value.tensor.CopyFrom(make_tensor_proto(value.simple_value))
        value.metadata.plugin_data.plugin_name = "scalars"
        yield frame(event.SerializeToString())


SHAPES = {
    "one scalar a record": one_each,
    f"{TAGS} scalars a record": all_in_one,
    "tensor scalars": as_tensors,
}


def compare(shape, folder, points, scale):
    with google() as (fake, objects):
        ours, our_calls, our_contents = run_agent(fake, folder), fake.calls.total(), contents(fake, objects)
    with google() as (fake, objects):
        (theirs, after_start), their_calls = run_peer(fake, folder), fake.calls.total()
        assert our_contents == contents(fake, objects)
    assert sum(len(held) for _, held in our_contents.values()) == points
    work = f"{points:,} points to Vertex, {shape}"
    speed, most_calls = points / ours.cpu_seconds, 15 + 40 * scale
    return [
        harness.Row(
            f"{work}: speed",
            speed,
            "points per CPU-second",
            {f"{PEER}, without its start-up": points / after_start},
            "10 times the official uploader",
            speed >= 10 * points / after_start,
            f"{speed * after_start / points:.0f} times, though our own start-up is counted",
        ),
        memory_row(f"{work}: memory", ours, {PEER: theirs.peak_mib}),
        harness.Row(
            f"{work}: calls",
            our_calls,
            "calls",
            {PEER: their_calls},
            f"at most {most_calls}",
            our_calls <= most_calls,
        ),
    ]


def memory_row(work, usage, peers):
    return harness.Row(work, usage.peak_mib, "MiB", peers, "under 180 MiB", usage.peak_mib < 180)


def with_everything_loaded(folder):
    event_logs.write_every_kind(folder)
    with google() as (fake, _), running_minio() as minio:
        storage = Storage(f"s3://{minio.new_bucket()}", "{run_name}", minio.endpoint)
        usage = run_agent(fake, folder, storage)
    return memory_row("The same with every kind of summary, and to S3 as well: memory", usage, {})


def main():
    scale = harness.scale_argument(__doc__)
    steps, rows = 4000 * scale, []
    peer_python()
    with safe_environment(), tempfile.TemporaryDirectory() as scratch:
        for shape, records in SHAPES.items():
            folder = Path(scratch, records.__name__)
            event_logs.append(folder, event_files.header() + b"".join(records(steps)))
            rows += harness.repeated(partial(compare, shape, folder, steps * TAGS, scale), scale)
        rows.append(with_everything_loaded(folder))
    harness.report("vertex", rows, scale)


if __name__ == "__main__":
    main()
