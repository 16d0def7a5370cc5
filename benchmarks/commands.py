"""The commands that read one run from a bucket: `open`, `logs` and `status`, and `check`."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.harness import MIB, Row, repeated, report, scale_argument
from dev.environment import safe_environment
from dev.minio import running_minio
from dev.processes import background, free_port
from dev.tensorboard import TensorBoard, running_tensorboard
from dev.tools import tool
from runtelemetry.stores import open_store
from testkit.event_files import header, scalar_records
from testkit.fakes.gcs import running_gcs
from testkit.manifests import resource
from testkit.processes import measure
from testkit.run_folders import EVENTS, points, put_pod

RUNTELEMETRY = [sys.executable, "-m", "runtelemetry"]
TAGS, NEW_POINTS, MOST_SECONDS_LATE = 50, 10, 5


def new_run(server, scheme="s3"):
    return open_store(f"{scheme}://{server.new_bucket()}/research/llama", server.endpoint)


@contextmanager
def opened(store):
    board = TensorBoard(free_port())
    command = [*RUNTELEMETRY, "open", store.url(), "--port", board.port, "--", "--host=127.0.0.1"]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        with background(command, Path(cache, "log"), board.runs, env=environment):
            yield board


def first_view(store, steps):
    def seconds(viewer):
        began = time.monotonic()
        with viewer as board:
            board.steps_through(steps - 1, "rank-0", f"train/metric_{TAGS - 1}")
            return time.monotonic() - began

    ours, peer = seconds(opened(store)), seconds(running_tensorboard(store.url()))
    work = f"From `open` to the whole of {steps * TAGS:,} points, with an empty cache"
    return [Row(work, ours, "s", {"TensorBoard on s3://": peer}, "twice as fast", 2 * ours <= peer)]


def new_points(store, name):
    key, chance, waits = f"rank-0/{EVENTS}", random.Random(0), []
    store.put(key, header() + points([0]))
    with opened(store) as board:
        board.steps_through(0, "rank-0")
        for step in range(1, NEW_POINTS + 1):
            time.sleep(chance.uniform(0, 2))  # The points must not keep time with the polls.
            store.put(key, header() + points(range(step + 1)))
            began = time.monotonic()
            board.steps_through(step, "rank-0")
            waits.append(time.monotonic() - began)
    work, most = f"A new point on {name} shows in `open` within", max(waits)
    note = f"the slowest of {NEW_POINTS}"
    return Row(work, most, "s", {}, f"{MOST_SECONDS_LATE} s", most <= MOST_SECONDS_LATE, note)


def cpu_seconds(*command):
    return measure(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).cpu_seconds


def logs(store, minio, pieces):
    options = ["--config=", "--s3-provider=Minio", "--s3-env-auth", f"--s3-endpoint={minio.endpoint}"]
    folder = store.url("rank-0/_runtelemetry/a/console").replace("s3://", ":s3:")
    ours, peer = (
        cpu_seconds(*RUNTELEMETRY, "logs", store.url()),
        cpu_seconds(tool("rclone"), "cat", *options, folder),
    )
    size = f"{32 * pieces:,} MiB"
    return [
        Row(f"`logs` of {size}: CPU", ours, "s", {"rclone cat, which cleans nothing": peer}),
        Row(
            f"`logs --tail 50` of {size}: CPU",
            cpu_seconds(*RUNTELEMETRY, "logs", store.url(), "--tail=50"),
            "s",
        ),
        Row("`status` of a URL: CPU", cpu_seconds(*RUNTELEMETRY, "status", store.url()), "s"),
    ]


def check(store, minio):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as manifest:
        print(
            json.dumps(resource(storage={"url": store.url(), "endpoint": minio.endpoint})),
            file=manifest,
            flush=True,
        )
        return [
            Row("`check` of a bucket: CPU", cpu_seconds(*RUNTELEMETRY, "check", "-f", manifest.name), "s")
        ]


def main():
    scale = scale_argument(__doc__)
    steps, pieces = 10_000 * scale, 4 * scale
    line = b"2027-01-04 14:30:12 INFO step 4120/9000 | loss 2.3141 | lr 3.0e-04 | 9120 tokens/s\n"
    with safe_environment(), running_minio() as minio, running_gcs(seconds_between_writes=0) as gcs:
        os.environ |= minio.environment | {"STORAGE_EMULATOR_HOST": gcs.endpoint}
        curves, console = new_run(minio), new_run(minio)
        curves.put(f"rank-0/{EVENTS}", header() + b"".join(scalar_records(range(steps), TAGS)))
        put_pod(console, "rank-0", "a", consoles={"train": [line * (32 * MIB // len(line))] * pieces})
        rows = [
            *repeated(partial(first_view, curves, steps), scale),
            new_points(new_run(minio), "MinIO"),
            new_points(new_run(gcs, "gs"), "the GCS fake"),
            *repeated(partial(logs, console, minio, pieces), scale),
            *repeated(partial(check, console, minio), scale),
        ]
    report("commands", rows, scale)


if __name__ == "__main__":
    main()
