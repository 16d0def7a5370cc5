"""A trainer's step time with every sink on, against writing to a local disk alone.

The trainer has one core to itself. The agent, the relay, MinIO and the fakes share the others.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from benchmarks import harness
from benchmarks.harness import Row
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.contract import names
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.fakes.vertex import PROJECT, FakeVertex

ROUNDS = 25  # one round varies by several percent
STEPS = 60  # of about 50 ms, which is fast for a real model
TAGS = 10

TRAINER = """
import hashlib, json, os, sys, time
from pathlib import Path

core, steps, tags, result = *map(int, sys.argv[1:4]), Path(sys.argv[4])
os.sched_setaffinity(0, {core})
from tensorboardX import SummaryWriter

folder = Path(os.environ["RUNTELEMETRY_DIR"])
(folder / "logs").mkdir(parents=True)
times = []
with SummaryWriter(str(folder), flush_secs=1) as writer, (folder / "logs/train.jsonl").open("w", 1) as log:
    for step in range(steps):
        began, cpu = time.perf_counter(), time.process_time()
        hashlib.pbkdf2_hmac("sha256", b"weights", b"batch", 200_000)
        computed = time.process_time()
        for tag in range(tags):
            writer.add_scalar(f"metric/{tag}", step / (tag + 1), step)
        print(f"completed step: {step}, loss: {1 / (step + 1)}", flush=True)
        print(json.dumps({"step": step, "loss": 1 / (step + 1)}), file=log)
        if step % 20 == 0:
            (folder / f"trace-{step}.json").write_bytes(bytes(1 << 18))
        ended = time.process_time()
        times.append((time.perf_counter() - began, ended - cpu, ended - computed))
result.write_text(json.dumps(times))
"""


class Step(NamedTuple):
    """In milliseconds."""

    wall: float
    cpu: float
    logging_cpu: float


def write_resource(path, minio):
    spec = {
        "flushInterval": "1s",
        "storage": {"url": f"s3://{minio.new_bucket()}", "endpoint": minio.endpoint},
        "vertex": {"project": PROJECT},
        "cloudLogging": {"project": PROJECT},
        "console": {"logInterval": 10},
    }
    resource = {"apiVersion": names.API_VERSION, "kind": "RunTelemetry", "metadata": {"name": "bench"}}
    path.write_text(json.dumps(resource | {"spec": spec}))
    return path


def train(folder, core, steps, prefix=()):
    result = folder.with_suffix(".json")
    command = [*prefix, sys.executable, "-c", TRAINER, core, steps, TAGS, result]
    with folder.with_suffix(".log").open("wb") as console:
        environment = os.environ | {"RUNTELEMETRY_DIR": str(folder)}
        subprocess.run(list(map(str, command)), env=environment, stdout=console, stderr=console, check=True)
    times = json.loads(result.read_text())
    return Step(*(fmean(column) * 1000 for column in zip(*times, strict=True)))


def rows(rounds):
    alone, ours = (Step(*map(median, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
    changes = sorted(100 * (with_sinks.wall / without.wall - 1) for without, with_sinks in rounds)
    note = f"Median {median(changes):+.1f}%; rounds from {changes[0]:+.1f}% to {changes[-1]:+.1f}%."
    met = median(changes) <= 1
    if alone.cpu < 0.97 * alone.wall:
        met, note = None, f"{note} Not judged: other programs were using the trainer's core."
    peer = "local disk alone"
    return [
        Row("A step with every sink on: time", ours.wall, "ms", {peer: alone.wall}, "within 1%", met, note),
        Row("A step with every sink on: the trainer's CPU", ours.cpu, "ms", {peer: alone.cpu}),
        Row(
            "A step with every sink on: of that, on logging",
            ours.logging_cpu,
            "ms",
            {peer: alone.logging_cpu},
        ),
    ]


def main():
    scale = harness.scale_argument(__doc__)
    steps = STEPS * scale
    *spare, core = sorted(os.sched_getaffinity(0))
    if not spare:
        sys.exit("This benchmark needs two cores.")
    os.sched_setaffinity(0, spare)
    with (
        safe_environment(),
        tempfile.TemporaryDirectory() as scratch,
        running_minio() as minio,
        FakeVertex() as vertex,
        FakeCloudLogging() as logging,
    ):
        os.environ[names.VERTEX_ENDPOINT_VARIABLE] = vertex.endpoint
        os.environ[names.LOGGING_ENDPOINT_VARIABLE] = logging.endpoint
        resource = write_resource(Path(scratch, "resource.json"), minio)
        run = (sys.executable, "-m", "runtelemetry", "run", "-f", resource, "--")
        rounds = [
            (
                train(Path(scratch, f"alone-{n}"), core, steps),
                train(Path(scratch, f"ours-{n}"), core, steps, run),
            )
            for n in range(ROUNDS)
        ]
        assert sum(map(len, vertex.scalars().values())) >= steps * TAGS
        assert 0 <= logging.received - ROUNDS * steps <= ROUNDS  # Each start adds a dry run.
    harness.report("step_time", rows(rounds), scale)


if __name__ == "__main__":
    main()
