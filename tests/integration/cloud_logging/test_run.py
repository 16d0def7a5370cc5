"""The whole command, beside a real trainer."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import grpc

from testkit import wait_for
from testkit.processes import agent

# For each number on its input, it writes that many entries and says so.
TRAINER = """
import itertools, json, os, sys
folder = os.path.join(os.environ["RUNTELEMETRY_DIR"], "logs")
os.makedirs(folder)
numbers = itertools.count()
with open(os.path.join(folder, "train.jsonl"), "w") as log:
    for line in sys.stdin:
        for n in itertools.islice(numbers, int(line)):
            print(json.dumps({"n": n, "text": "x" * 2000}), file=log)
        log.flush()
        print("wrote", int(line), flush=True)
sys.exit(42)
"""


def rss_mib(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def test_over_quota_the_trainer_is_unchanged_memory_is_flat_and_each_entry_arrives_once(fake, tmp_path):
    fake.refuse_with = grpc.StatusCode.RESOURCE_EXHAUSTED
    manifest = tmp_path / "rt.json"
    spec = {"flushInterval": "1s", "cloudLogging": {"project": "my-project"}}
    head = {"apiVersion": "runtelemetry.dev/v1alpha1", "kind": "RunTelemetry", "metadata": {"name": "t"}}
    manifest.write_text(json.dumps(head | {"spec": spec}))
    command = [sys.executable, "-m", "runtelemetry", "run", "-f", manifest, "--dir", tmp_path / "out", "--"]
    with subprocess.Popen(
        [*command, sys.executable, "-c", TRAINER],
        env=os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as run:

        def train(entries):
            print(entries, file=run.stdin, flush=True)
            assert run.stdout.readline() == f"wrote {entries}\n"

        def backlog_mib():
            return sum(path.stat().st_size for path in tmp_path.glob("state/**/state.db")) / 2**20

        train(2000)
        wait_for(lambda: fake.refused_writes and backlog_mib() > 4, "the first entries to be held")
        before = rss_mib(run)
        train(12_000)
        wait_for(lambda: backlog_mib() > 28, "the backlog to grow")
        assert rss_mib(run) - before < 12
        assert not fake.entries()

        fake.refuse_with = None
        wait_for(lambda: fake.received >= 14_000, "the backlog to be sent")
        fake.refuse_with = grpc.StatusCode.RESOURCE_EXHAUSTED
        assert run.communicate() == ("", None)

    assert run.returncode == 42
    assert fake.received == 14_000
    assert sorted(entry.json_payload["n"] for entry in fake.entries()) == list(range(14_000))


def test_an_agent_that_is_killed_again_and_again_stores_each_line_once(new_pod, fake):
    pod = new_pod()
    pod.write([{"n": number} for number in range(20_000)])
    for received in (1, 5000, 10_000):
        with agent(pod.settings):
            wait_for(lambda received=received: fake.received >= received, "entries to arrive")
        pod.write(b"\n")  # the file's own time moves on, and must not reach an entry that is sent again
    with agent(pod.settings) as last:
        wait_for(lambda: len(fake.entries()) >= 20_000, "the rest to arrive")
        last.stop()

    assert sorted(entry.json_payload["n"] for entry in fake.entries()) == list(range(20_000))
