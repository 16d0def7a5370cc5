"""The real agent and a real MLflow. It is all one file, so that the server starts only once."""

import base64
import json
import math
import ssl
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from tensorboardX import summary
from typer.testing import CliRunner

from dev.mlflow import running_mlflow
from runtelemetry.cli.app import app
from runtelemetry.contract import names
from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Console, Identity, Interval, Mlflow, Settings, Storage, Workload
from testkit import skipping_if_unavailable
from testkit.certificates import self_signed
from testkit.event_logs import append, image, record, scalars, tensor
from testkit.http import Response, serving
from testkit.manifests import resource
from testkit.pod import SinkPod
from testkit.proxy import proxying

TOKEN = "s3cr3t-of-the-team"


@pytest.fixture(scope="module")
def server():
    with skipping_if_unavailable(), running_mlflow() as server:
        yield server


@pytest.fixture
def proxy(server):
    with proxying(server.url) as proxy:
        yield proxy


@pytest.fixture
def experiment():
    return f"team {uuid.uuid4().hex}"


@pytest.fixture
def the_run(server, experiment):
    def the_run():
        (run,) = server.runs(experiment)
        return run

    return the_run


@pytest.fixture
def start(proxy, experiment, tmp_path):
    """Each pod has a folder of its own, unless it is given one."""
    pods = []

    def start(name="pod", rank=0, attempt=0, run_id="id", folder=None, url=None, steps=0, **changes):
        folder = folder or tmp_path / name / "logs"
        for each in (folder, tmp_path / name / "console/trainer"):
            each.mkdir(parents=True, exist_ok=True)
        settings = Settings(
            Identity("team", "llama", rank, 4, attempt, pod=name, pod_uid=name, run_id=run_id),
            (str(folder),),
            mlflow=Mlflow(url or proxy.endpoint, experiment, Interval(steps)),
            console=Console(),
            container="trainer",
            state_dir=str(tmp_path / name / "state"),
            console_dir=str(tmp_path / name / "console"),
        )
        pods.append(SinkPod(replace(settings, **changes), "mlflow"))
        return pods[-1]

    yield start
    for pod in pods:
        pod.kill()


def exits(pod, code=0, **more):
    pod.agent.lives.hear(TrainerExit(code, pod.clock.wall(), **more), pod.clock.wall())
    return pod


def hparams(**values):
    return b"".join(
        record(
            0,
            {
                "tag": value.tag,
                "metadata": {
                    "plugin_data": {"plugin_name": "hparams", "content": value.metadata.plugin_data.content}
                },
            },
        )
        for part in summary.hparams(values, {})
        for value in part.value
    )


def test_a_run_gets_its_curves_params_tags_and_ending(start, server, proxy, the_run):
    workload = Workload(
        "batch/v1", "Job", "llama", "uid", ("image:1",), ("python", "a b"), {"x.io/team": "nlp"}
    )
    pod = start(workload=workload, storage=Storage("file:///nowhere", "{run_name}/{run_id}/rank-{rank}"))
    append(
        pod.folder, scalars(range(1200), ["train/loss"]) + image(0) + hparams(rate=0.1, batch=32, name="a")
    )
    append(
        pod.folder / "train", record(1, tensor("loss", "scalars", 0.5)) + record(2, tensor("loss", "", 0.25))
    )
    sink = pod.flush()
    run = the_run()
    assert server.curves(run) == {"train/loss": list(range(1200)), "train -- loss": [1, 2]}
    point = server.points(run, "train -- loss")[1]
    assert (point["value"], point["timestamp"]) == (0.25, 1_700_000_002_250)
    assert run["params"] == {"rate": "0.1", "batch": "32", "name": "a", "runtelemetry.chosen": "true"}
    assert (run["status"], run["run_name"]) == ("RUNNING", "llama/id")
    tags = {key.removeprefix("runtelemetry."): value for key, value in run["tags"].items()}
    assert (tags["workload"], tags["command"], tags["label.x.io/team"]) == (
        "Job/llama",
        "python 'a b'",
        "nlp",
    )
    assert tags["location"] == "file:///nowhere/llama/id"
    assert (sink.whole, sink.last_step, sink.location.endswith(run["run_id"])) == (True, 1199, True)
    assert [(each.reason, each.examples) for each in sink.skipped] == [("unsupported-kind", ("sample",))]

    proxy.requests.clear()
    pod.flush()
    assert not proxy.requests
    assert exits(pod).finish().whole
    assert (the_run()["status"], the_run()["end_time"] > run["start_time"]) == ("FINISHED", True)


def test_an_outage_lost_replies_and_a_replaced_pod_leave_every_point_once(start, server, proxy, the_run):
    old = start("old")
    append(old.folder, scalars(range(10)))
    old.flush()
    append(old.folder, scalars(range(10, 20)))
    proxy.handle = lambda request: proxy.forward(request) and None
    assert old.flush().state == "failing"
    proxy.handle = lambda _: None
    append(old.folder, scalars(range(20, 30)))
    sink = old.flush(60)
    assert (sink.state, sink.pending_bytes) == ("failing", len(scalars(range(10, 30))))
    old.kill()
    new = start("new", attempt=1, folder=old.folder)
    assert new.flush().state == "failing"
    proxy.handle = proxy.forward
    append(new.folder, scalars(range(30, 40)))
    assert exits(new).finish().whole
    assert (server.curves(the_run()), the_run()["status"]) == ({"loss": list(range(40))}, "FINISHED")


@pytest.mark.parametrize("moment", range(1, 7))
def test_a_pod_that_starts_between_any_two_requests_of_another_joins_its_run(
    start, server, proxy, the_run, moment
):
    """The second pod's clock is behind, so its run would seem to be the older. Neither is rank 0."""
    first, second = start("a", rank="a"), start("b", rank="b")
    first.clock.sleep(3600)

    def interrupt(request):
        if len(proxy.requests) == moment + 1:
            second.flush()
        return proxy.forward(request)

    proxy.handle = interrupt
    for pod in (first, second):
        append(pod.folder, scalars([1]))
    assert first.flush().whole and second.record().whole
    assert server.curves(the_run()) == {"rank a -- loss": [1], "rank b -- loss": [1]}


def test_pods_that_start_and_end_at_once_make_one_run(start, server, the_run):
    pods = [start(f"pod-{rank}", rank) for rank in range(4)]
    for pod in pods:
        append(pod.folder, scalars([1]))
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda pod: exits(pod).finish().whole, pods))
    assert (len(server.curves(the_run())), the_run()["status"]) == (4, "FINISHED")


@pytest.mark.parametrize("is_late", [False, True])
def test_a_creation_that_is_not_answered_leaves_one_run(start, server, proxy, the_run, is_late):
    late = []

    def lose_creation(request):
        if not request.target.endswith("runs/create"):
            return proxy.forward(request)
        proxy.handle = proxy.forward
        (late.append if is_late else proxy.forward)(request)
        return None

    proxy.handle, pod = lose_creation, start()
    append(pod.folder, scalars([1]))
    assert pod.flush().state == "failing"
    assert pod.flush().whole
    assert all(proxy.forward(request).status == 200 for request in late)
    exits(pod).finish()
    assert server.curves(the_run()) == {"loss": [1]}


def test_each_submission_is_a_run_of_its_own(start, server, experiment):
    for run_id in ("one", "two"):
        start(run_id, run_id=run_id).flush()
    assert sorted(run["run_name"] for run in server.runs(experiment)) == ["llama/one", "llama/two"]


def test_a_failure_outlasts_other_ranks_success_until_a_later_attempt(start, the_run):
    zero, one = start("zero"), start("one", rank=1)
    zero.flush()
    exits(one, 1).finish()
    assert the_run()["status"] == "FAILED"
    exits(zero).finish()
    assert the_run()["status"] == "FAILED"
    again = start("again", rank=1, attempt=1)
    again.clock.sleep(100)
    again.flush()
    assert the_run()["status"] == "RUNNING"
    exits(again, 143, stopped=True).finish()
    assert the_run()["status"] == "KILLED"


@pytest.mark.parametrize(("console", "status"), [(Console(), "KILLED"), (None, "FINISHED")])
def test_an_ending_that_nobody_saw_is_said_to_be_a_guess(start, the_run, console, status):
    (note,) = start(console=console).finish().notes
    assert (the_run()["status"], status in note) == (status, True)


def test_every_tag_and_value_arrives_under_a_key_of_its_own(start, server, the_run):
    tags = ["mAP@50", "mAP%50", "mAP_50", "/a", "a/", "a//b", "../a", ".", "", "é" * 300, "é" * 301, "损失"]
    pod = start()
    append(pod.folder, scalars([1], tags) + scalars(range(3), ["odd"], [math.nan, math.inf, 1.0].__getitem__))
    assert pod.flush().whole
    curves = server.curves(the_run())
    assert (len(curves), curves["mAP_50"], curves["损失"]) == (len(tags) + 1, [1], [1])
    assert [point["value"] for point in server.points(the_run(), "odd")] == ["NaN", sys.float_info.max, 1]


def test_a_point_that_is_refused_all_the_same_is_counted_and_costs_no_other(start, server, proxy, the_run):
    proxy.handle = lambda it: proxy.forward(_with_body(it, it.body.replace(b'"bad"', b'"b@d"')))
    pod = start()
    append(pod.folder, scalars(range(3)) + scalars([1], ["bad"]))
    assert [(each.reason, each.count) for each in pod.flush().dropped] == [("rejected", 1)]
    assert server.curves(the_run()) == {"loss": [0, 1, 2]}


def _with_body(request, body):
    return type(request)(request.method, request.target, request.headers, body)


def test_a_param_that_changes_keeps_both_values(start, the_run):
    pod = start()
    append(pod.folder, hparams(rate=0.1, batch=8))
    pod.flush()
    append(pod.folder, hparams(rate=0.2, batch=8, seed=1))
    assert pod.flush().whole
    params = the_run()["params"]
    assert (params["rate"], params["seed"]) == ("0.1", "1")
    assert [value for key, value in params.items() if key.startswith("rate ")] == ["0.2"]


def test_log_interval_thins_a_curve_and_keeps_its_last_point(start, server, the_run):
    pod = start(steps=10)
    append(pod.folder, scalars(range(35)))
    pod.flush()
    assert exits(pod).finish().whole
    assert server.curves(the_run()) == {"loss": [0, 10, 20, 30, 34]}


def test_a_run_that_is_deleted_is_sent_again(start, server, the_run):
    pod = start()
    append(pod.folder, scalars([1]))
    pod.flush()
    server.post("runs/delete", run_id=the_run()["run_id"])
    append(pod.folder, scalars([2]))
    assert not pod.flush().dropped
    assert pod.flush().whole
    assert server.curves(the_run()) == {"loss": [1, 2]}


def test_a_wrong_token_fails_at_once_stays_secret_and_is_mended_in_the_secret(
    start, proxy, tmp_path, monkeypatch, caplog
):
    right = f"Basic {base64.b64encode(b'me:password').decode()}"

    def guard(request):
        given = request.headers["Authorization"]
        return proxy.forward(request) if given == right else Response(401, f"who is {given[7:]}?".encode())

    proxy.handle = guard
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", TOKEN)
    monkeypatch.setattr(names, "CREDENTIALS_DIR", str(tmp_path))
    pod = start()
    sink = pod.flush(0)
    assert (sink.state, sink.last_error.startswith("DeniedError")) == ("failing", True)
    assert "who is [redacted]?" in sink.last_error and TOKEN not in caplog.text
    (tmp_path / "MLFLOW_TRACKING_USERNAME").write_text("me\n")
    (tmp_path / "MLFLOW_TRACKING_PASSWORD").write_text("password\n")
    assert pod.flush().state == "ok"


@pytest.mark.parametrize(
    ("status", "words"),
    [(307, "redirects"), (200, "an MLflow server?"), (400, "an MLflow server?"), (0, "cannot be reached")],
)
def test_a_wrong_address_fails_at_once_and_loses_nothing(start, proxy, status, words):
    def respond(request):
        return status and Response(status, b"<html>", {"Location": proxy.endpoint + request.target})

    with serving(respond) as url:
        pod = start(url=url)
        assert words in pod.flush(0).last_error
        append(pod.folder, scalars([1]))
        sink = pod.flush()
    assert (sink.state, sink.pending_items, sink.dropped, proxy.requests) == ("failing", 1, (), [])


def test_a_private_certificate_is_trusted_only_when_it_is_named(start, proxy, tmp_path, monkeypatch):
    for name, content in zip(("ca.crt", "key"), self_signed("localhost"), strict=True):
        (tmp_path / name).write_bytes(content)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.crt", tmp_path / "key")
    with serving(proxy.forward, tls) as url:
        assert "CERTIFICATE_VERIFY_FAILED" in start("wary", url=url).flush().last_error
        monkeypatch.setenv("MLFLOW_TRACKING_SERVER_CERT_PATH", str(tmp_path / "ca.crt"))
        assert start("told", url=url).flush().state == "ok"


def test_the_ending_goes_before_points_that_the_grace_period_has_no_room_for(start, proxy, the_run):
    pod = start(grace_seconds=12)
    pod.flush()

    def slowly(request):
        pod.clock.sleep(1 * request.target.endswith("log-batch"))
        return Response(200, b"{}") if request.target.endswith("log-batch") else proxy.forward(request)

    proxy.handle = slowly
    append(pod.folder, scalars(range(15_000)))
    assert exits(pod).finish().pending_bytes
    assert the_run()["status"] == "FINISHED"


def test_check_tries_a_write_and_leaves_nothing(server, proxy, experiment, tmp_path):
    manifest = tmp_path / "rt.json"
    manifest.write_text(
        json.dumps(resource(mlflow={"trackingUri": proxy.endpoint, "experiment": experiment}))
    )

    def check():
        result = CliRunner().invoke(app, ["check", "-f", str(manifest)], catch_exceptions=False)
        return result.exit_code, result.output

    assert "the first run will create" in check()[1]
    server.post("experiments/create", name=experiment)
    code, output = check()
    assert (code, output.split().count("ok"), server.runs(experiment)) == (0, 3, [])
    proxy.handle = lambda _: Response(401, b"{}")
    code, output = check()
    assert (code, "Set MLFLOW_TRACKING_TOKEN" in output) == (1, True)


def test_run_and_sync_need_no_other_destination(server, experiment, the_run, tmp_path, logs):
    manifest = tmp_path / "rt.json"
    mlflow = {"trackingUri": server.url, "experiment": experiment}
    manifest.write_text(json.dumps(resource(mlflow=mlflow, console={})))
    script = "for n in 1 2 3 4 5 6 7 8; do echo step: $n, loss: 0.$n; done; exit 3"

    def command(verb, *words):
        start = [sys.executable, "-m", "runtelemetry", verb, "-f", manifest, "--name", "mine"]
        return subprocess.run([*start, *words], capture_output=True, text=True).returncode

    append(logs, scalars([1]))
    assert command("run", "--dir", logs, "--", "sh", "-c", script) == 3
    append(logs, scalars([2]))
    assert command("sync", logs) == 0
    assert server.curves(the_run()) == {"loss": [1, 2], "console -- loss": list(range(1, 9))}
    assert the_run()["status"] == "FAILED"
