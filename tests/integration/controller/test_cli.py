"""`status` and `open`, on statuses that the real controller wrote and data that is really in MinIO."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from tensorboardX import SummaryWriter
from typer.testing import CliRunner

from dev.processes import background
from runtelemetry.cli.app import app
from runtelemetry.contract.record import Omission, SinkRecord
from runtelemetry.injection.pods import settings_of
from runtelemetry.stores import layout, open_store
from testkit import free_port, wait_for
from testkit.fakes import pods

COMMAND = [sys.executable, "-m", "runtelemetry"]
VERTEX_LINK = "https://us-central1.tensorboard.googleusercontent.com/experiment/e"


@pytest.fixture(scope="module")
def failed_run(controller, cluster, minio, tmp_path_factory):
    """Rank 1 fails, rank 0 follows, and both pods are deleted."""
    namespace = cluster.new_namespace()
    storage = {"url": f"s3://{minio.new_bucket()}/telemetry", "endpoint": minio.endpoint}
    resource = pods.resource(namespace, spec={"storage": storage, "console": {"logInterval": 10}})
    ranks = [pods.admitted(pods.job_pod(namespace, rank=rank), resource) for rank in range(2)]
    cluster.apply(resource, *ranks)
    folder = tmp_path_factory.mktemp("events")
    with SummaryWriter(folder) as writer:
        for step in range(5):
            writer.add_scalar("loss", 1 / (step + 1), step)
    now = time.time()  # A run that ended long ago would be removed while the tests read it.
    for rank, code, at in ((1, 1, now - 9), (0, 143, now)):
        settings = settings_of(cluster.get("pod", f"train-{rank}-a", "--namespace", namespace))
        where = settings.storage, settings.identity
        store = open_store(layout.store_url(*where), minio.endpoint)
        store.put(layout.events_keys(layout.pod_folder(*where)).key(0), next(folder.iterdir()).read_bytes())
        store.put(
            layout.console_keys(*where, "trainer").key(0), f"step 4\n[bold]rank {rank}[/] died\n".encode()
        )
        lost = (Omission("damaged", 1, 10, ("[red]x\x1b[2J",)),)
        record = pods.record(final=True, last_step=4, sent_bytes=2000, dropped=lost)
        controller.set_status(ranks[rank], pods.ended(record, code, at))
    cluster.kubectl("delete", "pods", "--all", "--namespace", namespace)
    controller.status_when(resource, lambda status: status.runs[0].departed.pods.total == 2)
    controller.run_when(namespace, lambda run: run.departed.pods.total == 2)
    return SimpleNamespace(
        namespace=namespace, flags=["--kubeconfig", str(cluster.kubeconfig), "-n", namespace]
    )


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "200"})


def test_status_names_the_first_failure_and_shows_its_last_lines(failed_run):
    text = cli("status", *failed_run.flags).stdout
    assert "Job train  Failed" in text
    assert "rank 1, pod train-1-a, exit code 1" in text
    assert "| [bold]rank 1[/] died" in text
    assert "rank 0[/] died" not in text
    assert ["events", "ok", "4", "4.0", "kB", "-", "0", "s", "2"] in [
        line.split() for line in text.splitlines()
    ]
    assert "2 damaged (20 bytes), such as [red]x [2J" in text
    assert "Next:" in text


def test_json_is_found_by_the_runs_name_and_the_contexts_namespace(
    failed_run, cluster, tmp_path, monkeypatch
):
    config = json.loads(cluster.kubeconfig.read_text())
    usual = config["contexts"][0]["context"]
    config["contexts"].append({"name": "mine", "context": usual | {"namespace": failed_run.namespace}})
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path / 'absent'}:{tmp_path / 'config'}")
    (found,) = json.loads(cli("status", "train", "--context", "mine", "-o", "json").stdout)
    assert found["status"]["runs"][0]["firstFailure"]["lastLines"] == ["step 4", "[bold]rank 1[/] died"]
    everywhere = cli("status", "-A").stdout
    assert f"{failed_run.namespace}/llama" in everywhere
    assert "died" not in everywhere


def test_mistakes_get_a_remedy(failed_run, cluster, monkeypatch):
    def error(*arguments):
        result = cli(*arguments)
        assert result.exit_code == 1
        return result.stderr

    assert "no run is named 'lama'" in error("status", "lama", *failed_run.flags)
    assert "--context" in error("status", "--context", "absent", *failed_run.flags)
    assert "--kubeconfig" in error("status", "--kubeconfig", "/absent")
    assert "cannot reach the cluster" in error("status")
    nobody = cluster.as_service_account(failed_run.namespace, "default")
    assert "you may not list" in error("status", "--kubeconfig", nobody.kubeconfig)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "your own credentials" in error("open", "llama", *failed_run.flags)
    assert "Last lines: not read" in cli("status", *failed_run.flags).stdout


def test_watch_prints_each_change_and_open_prints_the_vertex_link(controller, cluster, namespace):
    vertex = {"project": "my-project", "region": "us-central1", "tensorboard": "1"}
    resource = pods.resource(namespace, spec={"vertex": vertex})
    flags = ["--kubeconfig", cluster.kubeconfig, "-n", namespace]
    with subprocess.Popen([*COMMAND, "status", "-w", "-o", "json", *flags], stdout=subprocess.PIPE) as watch:
        try:
            assert json.loads(watch.stdout.readline()) == []
            cluster.apply(resource, pod := pods.admitted(pods.job_pod(namespace), resource))
            record = pods.record(sinks={"vertex": SinkRecord("ok", VERTEX_LINK)})
            controller.check_in(controller.token_of(pod), record)
            assert any(json.loads(line)[0]["status"]["link"] == VERTEX_LINK for line in watch.stdout)
        finally:
            watch.kill()
    controller.run_when(namespace, lambda run: run.link)
    assert cli("open", "llama", *flags).stdout == f"{VERTEX_LINK}\n"


def test_open_serves_the_curves_of_every_rank(failed_run, tmp_path):
    port = free_port()

    def steps(rank):
        with urlopen(f"http://localhost:{port}/data/plugin/scalars/scalars?tag=loss&run=rank-{rank}") as page:
            return [step for _, step, _ in json.load(page)]

    # Only the run's own endpoint may lead TensorBoard to MinIO.
    environment = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    command = [*COMMAND, "open", "llama", "--port", port, *failed_run.flags, "--", "--reload_interval=1"]
    with background(command, tmp_path / "log", lambda: steps(0), env=environment):
        wait_for(lambda: steps(0) == steps(1) == [0, 1, 2, 3, 4], ignoring=OSError)


def test_a_label_that_names_no_resource_is_pointed_out(controller, cluster, namespace):
    resource = pods.resource(namespace, "mine")
    fine, typo = (pods.job_pod(namespace, job, label=job) for job in ("mine", "mien"))
    cluster.apply(resource, pods.admitted(fine, resource), pods.admitted(typo, resource))
    for words in (["status"], ["status", "mien"]):
        output = cli(*words, "--kubeconfig", cluster.kubeconfig, "-n", namespace).output
        assert "pod mien-0-a has no agent" in output and "pod mine-0-a" not in output
