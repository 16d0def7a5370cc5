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

from benchmarks import harness
from benchmarks.harness import Row
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.contract import names
from tests.fakes.cloud_logging import FakeCloudLogging
from tests.fakes.vertex import PROJECT, FakeVertex

ROUNDS = 7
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
        began = time.perf_counter()
        hashlib.pbkdf2_hmac("sha256", b"weights", b"batch", 200_000)
        computed = time.perf_counter()
        for tag in range(tags):
            writer.add_scalar(f"metric/{tag}", step / (tag + 1), step)
        print(f"completed step: {step}, loss: {1 / (step + 1)}", flush=True)
        print(json.dumps({"step": step, "loss": 1 / (step + 1)}), file=log)
        if step % 20 == 0:
            (folder / f"trace-{step}.json").write_bytes(bytes(1 << 18))
        times.append((computed - began, time.perf_counter() - computed))
result.write_text(json.dumps(times))
"""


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
    """The mean step, and the part of it spent on logging, in milliseconds."""
    result = folder.with_suffix(".json")
    command = [*prefix, sys.executable, "-c", TRAINER, core, steps, TAGS, result]
    with folder.with_suffix(".log").open("wb") as console:
        environment = os.environ | {"RUNTELEMETRY_DIR": str(folder)}
        subprocess.run(list(map(str, command)), env=environment, stdout=console, stderr=console, check=True)
    times = json.loads(result.read_text())
    return fmean(map(sum, times)) * 1000, fmean(logging for _, logging in times) * 1000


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
        assert sum(map(len, vertex.scalars().values())) >= steps * TAGS and logging.received == ROUNDS * steps
    alone, ours = (
        [median(figures) for figures in zip(*side, strict=True)] for side in zip(*rounds, strict=True)
    )
    changes = sorted(100 * (with_sinks[0] / without[0] - 1) for without, with_sinks in rounds)
    spread = f"Median {median(changes):+.1f}%; rounds from {changes[0]:+.1f}% to {changes[-1]:+.1f}%."
    rows = [
        Row(
            "A step with every sink on",
            ours[0],
            "ms",
            {"local disk alone": alone[0]},
            "within 1%",
            median(changes) <= 1,
            spread,
        ),
        Row("The part of that step spent on logging", ours[1], "ms", {"local disk alone": alone[1]}),
    ]
    harness.report("step_time", rows, scale)


if __name__ == "__main__":
    main()
