"""A trainer's step time with every sink on, against writing to a local disk alone.

The two trainers have one core, and take turns on it a few steps at a time, so that both meet the same changes
in the machine's speed. The agent and the relay are stopped during the other side's turns. They share the
remaining cores with MinIO and the fakes.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, quantiles

from benchmarks import harness
from benchmarks.harness import Row
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.contract import names
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.fakes.vertex import PROJECT, FakeVertex

TURNS = 400
STEPS = 4  # in a turn, of about 50 ms each, which is fast for a real model
WARM_UP_TURNS = 10
TAGS = 10

TRAINER = """
import hashlib, json, os, sys, time
from pathlib import Path

core, steps, tags = map(int, sys.argv[1:4])
os.sched_setaffinity(0, {core})
from tensorboardX import SummaryWriter

folder = Path(os.environ["RUNTELEMETRY_DIR"])
(folder / "logs").mkdir(parents=True)
times = open(sys.argv[4], "w", 1)
with SummaryWriter(str(folder), flush_secs=1) as writer, (folder / "logs/train.jsonl").open("w", 1) as log:
    for turn, _ in enumerate(sys.stdin):
        began = time.perf_counter()
        for step in range(turn * steps, (turn + 1) * steps):
            hashlib.pbkdf2_hmac("sha256", b"weights", b"batch", 200_000)
            for tag in range(tags):
                writer.add_scalar(f"metric/{tag}", step / (tag + 1), step)
            print(f"completed step: {step}, loss: {1 / (step + 1)}", flush=True)
            print(json.dumps({"step": step, "loss": 1 / (step + 1)}), file=log)
            if step % 20 == 0:
                (folder / f"trace-{step}.json").write_bytes(bytes(1 << 18))
        print(time.perf_counter() - began, file=times)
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


@contextmanager
def trainer(folder, core, prefix=()):
    """Yields a function that runs one turn, and returns the milliseconds of a step in it."""
    os.mkfifo(pipe := folder.with_suffix(".times"))
    command = list(map(str, [*prefix, sys.executable, "-c", TRAINER, core, STEPS, TAGS, pipe]))
    options = {"env": os.environ | {"RUNTELEMETRY_DIR": str(folder)}, "start_new_session": True, "bufsize": 0}
    with (
        folder.with_suffix(".log").open("wb") as console,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=console, stderr=console, **options
        ) as process,
        pipe.open() as times,
    ):

        def take_turn():
            os.killpg(process.pid, signal.SIGCONT)
            process.stdin.write(b"\n")
            seconds = float(times.readline())
            os.killpg(process.pid, signal.SIGSTOP)
            return 1000 * seconds / STEPS

        try:
            yield take_turn
        finally:
            os.killpg(process.pid, signal.SIGCONT)
    assert process.returncode == 0


def row(turns):
    """Means, since a median would hide a delay that comes only at each flush."""

    def change(pairs):
        alone, ours = map(sum, zip(*pairs, strict=True))
        return 100 * (ours / alone - 1)

    chance = random.Random(0)
    low, *_, high = quantiles((change(chance.choices(turns, k=len(turns))) for _ in range(2000)), n=40)
    alone, ours = map(fmean, zip(*turns, strict=True))
    note = f"{change(turns):+.1f}% over {len(turns)} turns; its 95% interval is {low:+.1f}% to {high:+.1f}%"
    peers = {"local disk alone": alone}
    return Row("A step with every sink on", ours, "ms", peers, "within 1%", change(turns) <= 1, note)


def main():
    scale = harness.scale_argument(__doc__)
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
        with (
            trainer(Path(scratch, "alone"), core) as alone,
            trainer(Path(scratch, "ours"), core, run) as ours,
        ):
            turns = [(alone(), ours()) for _ in range(WARM_UP_TURNS + TURNS * scale)]
        steps = len(turns) * STEPS
        assert sum(map(len, vertex.scalars().values())) >= steps * TAGS
        assert 0 <= logging.received - steps <= 1  # The start adds a dry run.
    harness.report("step_time", [row(turns[WARM_UP_TURNS:])], scale)


if __name__ == "__main__":
    main()
