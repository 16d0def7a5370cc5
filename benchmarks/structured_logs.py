"""JSON Lines to Cloud Logging, beside google-cloud-logging's background handler.

Both write to the same fake, in a process of its own. Each side's start-up is measured with a one-line file
and subtracted, so that the figure is the cost of an entry.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.harness import Row, repeated, report, scale_argument
from dev import REPOSITORY
from dev.environment import safe_environment
from dev.processes import wait_for
from runtelemetry.contract import names
from runtelemetry.contract.settings import CloudLogging, Identity, Settings
from testkit.fakes.cloud_logging import in_own_process
from testkit.processes import agent, measure

# Batches of 1,000, not the default 10. It is handed parsed objects, as in a trainer, and reports its own CPU.
HANDLER = """
import functools, json, logging, sys, time
from google.cloud.logging_v2 import Resource
from google.cloud.logging_v2.handlers import CloudLoggingHandler
from google.cloud.logging_v2.handlers.transports import BackgroundThreadTransport
from testkit.fakes.cloud_logging import sdk_client

endpoint, path, result = sys.argv[1:]
records = [json.loads(line) for line in open(path)]
transport = functools.partial(BackgroundThreadTransport, batch_size=1000, max_latency=0.2)
handler = CloudLoggingHandler(
    sdk_client(endpoint, "bench"), name="train", transport=transport, resource=Resource("global", {})
)
log = logging.Logger("train")
log.addHandler(handler)
began = time.process_time()
for start in range(0, len(records), 5000):
    for record in records[start : start + 5000]:
        log.info(record)
    handler.flush()
open(result, "w").write(str(time.process_time() - began))
"""


def metrics(step, generator):
    names_ = ("loss", "lr", "grad_norm", "tokens_per_second", "mfu")
    return {"step": step, "time": time.time(), "split": "train"} | {
        name: generator.random() for name in names_
    }


def messages(step, generator):
    return {
        "timestamp": datetime.now(UTC).isoformat(),
        "level": "INFO",
        "message": f"Loaded shard {step}: {generator.randbytes(100).hex()}",
        "context": {"host": "worker-0", "devices": [0, 1, 2, 3], "cached": False},
    }


def write_log(folder, shape, count):
    generator = random.Random(count)
    path = Path(folder, "telemetry/logs/train.jsonl")
    path.parent.mkdir(parents=True)
    with path.open("w") as file:
        file.writelines(json.dumps(shape(step, generator)) + "\n" for step in range(count))
    return path


def ours(path, endpoint):
    state = path.parents[2] / "state"
    settings = Settings(
        Identity("bench", "run"),
        (str(path.parents[1]),),
        cloud_logging=CloudLogging("bench"),
        state_dir=str(state),
        console_dir=str(state / "console"),
        grace_seconds=3600,
    )
    environment = os.environ | {names.LOGGING_ENDPOINT_VARIABLE: endpoint}
    with agent(settings, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        wait_for(state.exists, "the agent to start")
        usage = child.stop()
    return usage.cpu_seconds, usage.peak_mib


def handler(path, endpoint):
    result = path.parents[2] / "cpu"
    usage = measure([sys.executable, "-c", HANDLER, endpoint, path, result], cwd=REPOSITORY)
    return float(result.read_text()), usage.peak_mib


def cost(send, shape, count):
    with tempfile.TemporaryDirectory() as folder, in_own_process("--count-only") as (endpoint, received):
        figures = send(write_log(folder, shape, count), endpoint)
        assert 0 <= received() - count <= 1  # the library adds an entry of its own
    return figures


def rate(send, shape, count):
    (idle, _), (busy, peak) = cost(send, shape, 1), cost(send, shape, count)
    return count / (busy - idle), peak


def rows(count):
    peaks = []
    for shape in (metrics, messages):
        (mine, peak), (theirs, _) = rate(ours, shape, count), rate(handler, shape, count)
        peaks.append(peak)
        yield Row(
            f"{count:,} structured log lines of {shape.__name__}",
            mine,
            "entries per CPU-second",
            {"google-cloud-logging's background handler": theirs},
            "twice the handler's",
            mine >= 2 * theirs,
            f"{mine / theirs:.1f} times",
        )
    note = "against a fake, so without TLS and Google's credentials library"
    yield Row("The agent with only Cloud Logging on: peak memory", max(peaks), "MiB", note=note)


def main():
    scale = scale_argument(__doc__)
    with safe_environment():
        report("structured_logs", repeated(lambda: rows(50_000 * scale), scale), scale)


if __name__ == "__main__":
    main()
