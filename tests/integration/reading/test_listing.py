"""Runs that the real agent stored are listed and explained with no cluster."""

import json
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from typer.testing import CliRunner

from runtelemetry.cli.app import app
from runtelemetry.contract.settings import Identity, Settings, Storage
from runtelemetry.reading.lookup import Lookup, Where
from runtelemetry.stores.folder import FolderStore
from testkit import event_files, manifests
from testkit.pod import Pod

DEFAULT_PATH = "{namespace}/{run_name}/{run_id}/rank-{rank}"
FIRST, SECOND = "20270102-152351-7f3a", "20270103-090000-91c0"
TRAINER = """
import sys
for step in range(1, 4):
    print(f"step={step} loss={float(sys.argv[1]) / step}")
if sys.argv[1] == "9":
    raise ValueError("bad batch")
"""


def cli(*arguments):
    result = CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "200"}
    )
    return result.output


def start(folder, name, run_id="", rank=0, size=1, path=DEFAULT_PATH, steps=3, pod="a"):
    own = folder / f"{name}-{run_id}-{rank}-{pod}"
    event_files.write(
        own / "out" / event_files.NAME, event_files.header(), *map(event_files.point, range(steps))
    )
    identity = Identity(
        "team", name, rank, size, pod=f"{name}-{rank}-{pod}", pod_uid=own.name[::-1], run_id=run_id
    )
    storage = Storage(f"file://{folder}/bucket", path)
    started = Pod(Settings(identity, (str(own / "out"),), storage=storage, state_dir=str(own / "state")))
    started.flush()
    return started


def listed(url):
    return Lookup(Where()).runs(str(url))


@pytest.mark.parametrize(
    "path", [DEFAULT_PATH, "{namespace}/{run_name}/rank-{rank}", "{namespace}/{pod}", "{run_name}/{run_id}"]
)
def test_each_submission_is_one_run_whatever_the_path(tmp_path, path):
    for name, run_id in (("llama", ""), ("llama", FIRST), ("llama", SECOND), ("gpt", FIRST)):
        for rank in range(2):
            start(tmp_path, name, run_id, rank, 2, path, pod=run_id[-4:]).finish()
    runs = listed(tmp_path / "bucket")
    assert sorted(run.title for run in runs) == [f"gpt/{FIRST}", "llama", f"llama/{FIRST}", f"llama/{SECOND}"]
    assert {(run.pods.complete, run.delivery, run.step) for run in runs} == {(2, "Complete", 2)}


def test_requests_do_not_grow_with_ranks_and_no_event_file_is_read(tmp_path, monkeypatch):
    for name, size in (("small", 2), ("large", 12)):
        for rank in range(size):
            start(tmp_path, name, FIRST, rank, size).finish()
    asked = []
    for method in ("get", "list", "folders"):
        real = getattr(FolderStore, method)
        monkeypatch.setattr(
            FolderStore, method, lambda self, key="", real=real: asked.append(key) or real(self, key)
        )
    assert len(listed(tmp_path / "bucket/team")) == 2
    by_run = Counter(key.partition("/")[0] for key in asked)
    assert by_run["large"] == by_run["small"] == 3
    assert not any("tfevents" in key for key in asked)


def test_a_loss_on_any_rank_shows_and_a_replaced_pod_counts_as_vanished(tmp_path):
    start(tmp_path, "llama", FIRST, 2, 4).kill()
    pods = [start(tmp_path, "llama", FIRST, rank, 4, pod="b") for rank in range(4)]
    assert listed(tmp_path / "bucket")[0].state == "Running"
    event_files.write(pods[1].folder / event_files.NAME, b"half a record")
    for pod in pods:
        pod.finish()
    (run,) = listed(tmp_path / "bucket")
    assert (run.delivery, run.pods.incomplete, run.pods.vanished) == ("Incomplete", 2, 1)
    assert "torn" in run.message


def test_a_store_that_cannot_be_reached_is_reported_before_anything_is_written(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "file").touch()
    storage = Storage(f"file://{tmp_path}/file/bucket", DEFAULT_PATH)
    pod = Pod(
        Settings(
            Identity("team", "llama"),
            (str(tmp_path / "out"),),
            storage=storage,
            state_dir=str(tmp_path / "state"),
        )
    )
    events = pod.flush().sinks["events"]
    assert (events.state, "Not a directory" in events.last_error) == ("failing", True)
    (tmp_path / "file").unlink()
    assert pod.flush(60).sinks["events"].state == "waiting"


def test_a_sweep_of_local_runs_is_sorted_and_a_failed_one_explained(tmp_path, minio, bucket, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    spec = {"storage": {"url": f"s3://{bucket}/t", "endpoint": minio.endpoint}, "console": {}}
    (tmp_path / "rt.yaml").write_text(yaml.safe_dump(manifests.resource(**spec)))
    run = [sys.executable, "-m", "runtelemetry", "run", "-f", "rt.yaml", "--name"]
    train = ["--", sys.executable, "-c", TRAINER]
    commands = ([*run, f"lr-{rate}", *train, rate, "--api-key", "hunter22"] for rate in ("6", "3", "9"))
    for process in [subprocess.Popen(each, cwd=tmp_path) for each in commands]:
        process.wait()

    table = [
        line.split()
        for line in cli("runs", f"s3://{bucket}", "--sort", "loss", "--endpoint", minio.endpoint).splitlines()
    ]
    assert [row[:5] for row in table[1:]] == [
        ["lr-3", "Succeeded", "-", "3", "1"],
        ["lr-6", "Succeeded", "-", "3", "2"],
        ["lr-9", "Failed", "-", "3", "3"],
    ]
    (failed,) = json.loads(cli("runs", "*-9", "-o", "json"))
    assert (failed["failure"]["class"], failed["failure"]["line"]) == ("Exception", "ValueError: bad batch")
    assert failed["workload"]["command"][-2:] == ["--api-key", "[redacted]"]
    text = cli("status", "lr-9")
    assert "| Traceback (most recent call last):" in text
    assert "lr-3" not in text
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    resource = manifests.resource()["metadata"]["name"]
    assert len(cli("runs", resource).splitlines()) == 4 and "lr-" in cli("status", resource)
    assert "did you mean 'loss'" in cli("runs", "--sort", "los")
