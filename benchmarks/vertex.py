"""Event files to the fake Vertex AI: the agent beside Google's own uploader."""

import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.util.tensor_util import make_tensor_proto

from benchmarks import harness
from dev import CACHE
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.agent.sources.records import frame
from runtelemetry.contract.names import VERTEX_ENDPOINT_VARIABLE
from runtelemetry.contract.settings import Identity, Settings, Storage, Vertex
from runtelemetry.vertex import ids
from tests.fakes import event_logs
from tests.fakes.gcs import running_gcs
from tests.fakes.vertex import PROJECT, REGION, FakeVertex
from tests.support import wait_for

TAGS = 50
PEER = "the official uploader"
PEER_PACKAGES = ["google-cloud-aiplatform[tensorboard]==2.13.0", "tensorboard", "tensorflow-cpu"]


def peer_python():
    folder = CACHE / "vertex-uploader"
    if not (folder / "bin/tensorboard").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run(
            [*uv, "pip", "install", "--compile-bytecode", "-p", folder, *PEER_PACKAGES], check=True
        )
    return folder / "bin/python"


@contextmanager
def google():
    """Fakes of Vertex AI and of its blob bucket, with one instance."""
    with FakeVertex() as fake, running_gcs(seconds_between_writes=0) as gcs:
        fake.tensorboard.blob_prefix = gcs.new_bucket()
        fake.add_instance()
        endpoints = {VERTEX_ENDPOINT_VARIABLE: fake.endpoint, "STORAGE_EMULATOR_HOST": gcs.endpoint}
        with mock.patch.dict(os.environ, endpoints):
            yield fake, gcs.buckets[fake.tensorboard.blob_prefix].objects


def run_peer(fake, folder):
    """Its cost, and the CPU seconds of that which came after its start-up."""
    instance = ids.instance(PROJECT, REGION, fake.instances()[0].name)
    # With -P, this folder's vertex.py and the like do not hide the uploader's own imports.
    script = [peer_python(), "-P", Path(__file__).with_name("vertex_uploader.py")]
    with tempfile.TemporaryFile() as output:
        usage = harness.measure([*script, fake.address, instance, "run", folder], stdout=output)
        output.seek(0)
        return usage, float(output.read().split()[-1])


def run_agent(fake, folder, storage=None):
    """The real agent, from its start until it has sent everything and exited."""
    vertex = Vertex(PROJECT, REGION, "{run_name}", ids.last_part(fake.instances()[0].name))
    with tempfile.TemporaryDirectory() as state:
        settings = Settings(
            Identity("bench", "run"), (str(folder),), vertex=vertex, storage=storage, state_dir=state
        )
        with harness.agent(settings, stderr=subprocess.DEVNULL) as agent:
            wait_for(lambda: fake.calls["AddContextChildren"], "the agent's first flush", timeout=600)
            usage = agent.stop()
        for name, sink in json.loads(Path(state, "record.json").read_text())["sinks"].items():
            assert not sink.get("pendingItems") and not sink.get("dropped"), (name, sink)
    return usage


def contents(fake, objects):
    """All that a user would see, by run and tag. Ids differ, so blobs stand for their bytes."""

    def seen(series, point):
        if series.resource.plugin_name == "profile":  # the uploader gives no time, and files in any order
            return {blob.id: objects[f"{series.blob_folder}/{blob.id}"].data for blob in point.blobs.values}
        blobs = [objects[f"{series.blob_folder}/{blob.id}"].data for blob in point.blobs.values]
        if series.resource.plugin_name == "graphs":  # the order of a map's entries is left to chance
            blobs = [GraphDef.FromString(blob) for blob in blobs]
        return point.wall_time.ToNanoseconds(), repr(point.scalar.value), point.tensor.value, blobs

    return {
        (series.run, series.tag): (
            (series.resource.value_type, series.resource.plugin_name, series.resource.plugin_data),
            {step: seen(series, point) for step, point in series.points.items()},
        )
        for series in fake.series()
    }


def one_each(steps):
    return harness.scalar_records(range(steps), TAGS)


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
    speeds = {PEER: points / theirs.cpu_seconds, f"{PEER}, without its start-up": points / after_start}
    return [
        harness.Row(
            f"{work}: speed",
            speed,
            "points per CPU-second",
            speeds,
            "10 times the official uploader",
            speed >= 10 * speeds[PEER],
            "whole processes, start-up included",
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
            event_logs.append(folder, harness.file_header() + b"".join(records(steps)))
            rows += compare(shape, folder, steps * TAGS, scale)
        rows.append(with_everything_loaded(folder))
    harness.report("vertex", rows, scale)


if __name__ == "__main__":
    main()
