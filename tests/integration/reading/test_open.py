"""`open` with the real TensorBoard, on MinIO and on the fake of GCS."""

import json
import os
import signal
import sys
from contextlib import ExitStack
from urllib.request import urlopen

import numpy as np
import pytest
from tensorboardX import SummaryWriter

import runtelemetry
from dev import REPOSITORY
from dev.processes import background
from dev.tensorboard import TensorBoard
from runtelemetry.stores import open_store
from testkit import free_port, wait_for
from testkit.event_files import header
from testkit.fakes.gcs import running_gcs
from testkit.run_folders import EVENTS, points


@pytest.fixture(params=["s3", "gs"])
def store(request, monkeypatch):
    with ExitStack() as stack:
        if request.param == "s3":
            server, variable = request.getfixturevalue("minio"), "AWS_ENDPOINT_URL"
        else:
            server = stack.enter_context(running_gcs(seconds_between_writes=0))
            variable = "STORAGE_EMULATOR_HOST"
        monkeypatch.setenv(variable, server.endpoint)
        yield open_store(f"{request.param}://{server.new_bucket()}/research/llama", server.endpoint)


def test_a_resumed_run_is_one_live_curve_with_its_embeddings(store, tmp_path):
    with SummaryWriter(tmp_path / "logs") as writer:
        writer.add_embedding(np.eye(3), metadata=["a", "b", "c"], tag="words")
    for path in (tmp_path / "logs").rglob("*.*"):
        if "tfevents" not in path.name:
            store.put(f"rank-0/{path.relative_to(tmp_path / 'logs')}", path.read_bytes())
    events = header() + points(range(601)) + header(700) + points(range(500, 550), value=0.5)
    store.put(f"rank-0/{EVENTS}", events)
    assert list(runtelemetry.read_scalars(store.url())["step"]) == list(range(550))

    board = TensorBoard(free_port())
    command = [sys.executable, "-m", "runtelemetry", "open", store.url(), "--port", board.port]
    command += ["--", "--host=127.0.0.1", "--samples_per_plugin", "scalars=10000"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    with background(command, tmp_path / "log", board.runs, env=environment) as viewer:
        wait_for(lambda: board.curve("rank-0") == [(n, n if n < 500 else 0.5) for n in range(550)])
        store.put(f"rank-0/{EVENTS}", events + points(range(550, 1200)))
        store.put(f"rank-0/{EVENTS[:-1]}1", points([1200]))
        store.put(f"rank-1/eval/{EVENTS}", points([7]))
        assert board.steps_through(1200, "rank-0") == list(range(1201))
        assert board.steps_through(7, "rank-1/eval") == [7]
        with urlopen(f"http://127.0.0.1:{board.port}/data/plugin/projector/info?run=rank-0") as answer:
            assert [each["tensorShape"] for each in json.load(answer)["embeddings"]] == [[3, 3]]
        viewer.send_signal(signal.SIGTERM if store.url().startswith("s3") else signal.SIGINT)
        assert viewer.wait() == 0
    assert list((tmp_path / "cache/runtelemetry/viewers").iterdir()) == []
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_the_teams_example_is_fit_for_a_restricted_namespace(api_server):
    namespace = api_server.new_namespace({"pod-security.kubernetes.io/warn": "restricted"})
    text = (REPOSITORY / "examples/team-tensorboard/tensorboard.yaml").read_text()
    assert api_server.apply(text, namespace=namespace).stderr == ""
    assert api_server.get("service", "team-tensorboard", "-n", namespace)["spec"]["type"] == "ClusterIP"
    api_server.kubectl("delete", "deployment,service", "team-tensorboard", "-n", namespace)
