"""Scalars to a real MLflow: the agent, reading included, beside MLflow's own `log_batch`."""

import os
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from benchmarks import harness
from dev.environment import safe_environment
from dev.mlflow import OFFLINE, mlflow_python, running_mlflow
from runtelemetry.contract.settings import Identity, Mlflow, Settings
from testkit import event_files, event_logs, processes, wait_for

TAGS, STEPS, ROUNDS = 50, 1000, 5
PEER = "MLflow's log_batch"


def run_agent(server, steps):
    """The CPU seconds after its start-up, and its whole cost."""
    experiment = uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as scratch:
        logs, state = Path(scratch, "logs"), f"{scratch}/state"
        event_logs.append(logs, event_files.header() + event_files.point(0, "warm-up"))
        mlflow = Mlflow(server.url, experiment)
        settings = Settings(
            Identity("bench", "run"), (str(logs),), flush_seconds=1, mlflow=mlflow, state_dir=state
        )

        def wait_until_sent(tag):
            while tag not in server.runs(experiment)[0]["metrics"]:
                time.sleep(0.3)
            return True

        with processes.agent(settings, stderr=subprocess.DEVNULL) as agent:
            wait_for(lambda: wait_until_sent("warm-up"), ignoring=(OSError, IndexError))
            records = b"".join(event_files.scalar_records(range(steps), TAGS))
            began = agent.cpu_seconds()
            event_logs.append(logs, records + event_files.point(0, "last"))
            wait_until_sent("last")
            seconds, usage = agent.cpu_seconds() - began, agent.stop()
    (run,) = server.runs(experiment)
    assert len(run["metrics"]) == TAGS + 2 and len(server.points(run, "train/metric_7")) == steps
    return seconds, usage


def run_peer(server, steps):
    # With -P, the mlflow.py beside the script does not hide MLflow itself.
    script = [mlflow_python(), "-P", Path(__file__).with_name("mlflow_peer.py")]
    environment = os.environ | OFFLINE | {"PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryFile() as output:
        usage = processes.measure(
            [*script, server.url, uuid.uuid4().hex, steps, TAGS], stdout=output, env=environment
        )
        output.seek(0)
        return float(output.read().split()[-1]), usage


def main():
    scale = harness.scale_argument(__doc__)
    steps = STEPS * scale
    with safe_environment(), running_mlflow() as server:
        ours, theirs = zip(
            *((run_agent(server, steps), run_peer(server, steps)) for _ in range(ROUNDS)), strict=True
        )
    points, work = steps * TAGS, f"{steps * TAGS:,} points to MLflow"

    def speed_row(what, seconds, target=""):
        us, them = ([points / seconds(*each) for each in side] for side in (ours, theirs))
        ratios = [a / b for a, b in zip(us, them, strict=True)]
        spread = (
            f"median of {ROUNDS} rounds; ours {min(us):,.0f} to {max(us):,.0f},"
            f" which is {min(ratios):.1f} to {max(ratios):.1f} times the peer's"
        )
        speed, peer = statistics.median(us), statistics.median(them)
        met = speed >= 4 * peer if target else None
        return harness.Row(
            f"{work}: {what}", speed, "points per CPU-second", {PEER: peer}, target, met, spread
        )

    peak, their_peak = (max(usage.peak_mib for _, usage in side) for side in (ours, theirs))
    rows = [
        speed_row("speed", lambda seconds, _: seconds, "4 times log_batch, without either side's start-up"),
        speed_row("speed with start-up", lambda _, usage: usage.cpu_seconds),
        harness.Row(
            f"{work}: memory", peak, "MiB", {PEER: their_peak}, "under 80 MiB", peak < 80, "the highest round"
        ),
    ]
    harness.report("mlflow", rows, scale)


if __name__ == "__main__":
    main()
