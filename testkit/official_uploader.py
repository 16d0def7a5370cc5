"""Google's own uploader and our agent, each run against the fakes, and what they leave there."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tensorboard.compat.proto.graph_pb2 import GraphDef

from dev import CACHE
from runtelemetry.contract.names import VERTEX_ENDPOINT_VARIABLE
from runtelemetry.contract.settings import Identity, Settings, Vertex
from runtelemetry.vertex import ids
from testkit import processes, wait_for
from testkit.fakes.gcs import running_gcs
from testkit.fakes.vertex import PROJECT, REGION, FakeVertex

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
    # With -P, this folder's modules do not hide the uploader's own imports.
    script = [peer_python(), "-P", Path(__file__).with_name("official_uploader_main.py")]
    with tempfile.TemporaryFile() as output:
        usage = processes.measure([*script, fake.address, instance, "llama", folder], stdout=output)
        output.seek(0)
        return usage, float(output.read().split()[-1])


def run_agent(fake, folder, storage=None):
    """The real agent, from its start until it has sent everything and exited."""
    vertex = Vertex(PROJECT, REGION, "{run_name}", ids.last_part(fake.instances()[0].name))
    with tempfile.TemporaryDirectory() as state:
        settings = Settings(
            Identity("bench", "llama"), (str(folder),), vertex=vertex, storage=storage, state_dir=state
        )
        with processes.agent(settings, stderr=subprocess.DEVNULL) as agent:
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
