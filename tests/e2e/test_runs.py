"""Where a run is, how it is doing and why it failed, as a researcher and a platform team ask."""

import csv
import json

from dev.prometheus import MONITORING, running_prometheus
from testkit import wait_for
from tests.e2e.support import PAUSE, cli, event_reasons, shell, training_run

TRAIN = 'for step in 1 2 3; do echo "step=$step loss=$1.$((4 - step))"; done'
# Each rank stands in for one of torchrun's nodes. A file on a shared volume tells it of its peer's fate.
AFTER_THE_PEER = "until [ -e /disk/$2 ]; do sleep 0.1; done; sleep 1"
CLOSED = (
    "echo 'RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.9.9.9]:1'; exit 1"
)
TIMED_OUT = "echo 'RuntimeError: Timed out waiting 5000ms for recv operation to complete'; exit 1"
TRACEBACK = "printf 'Traceback (most recent call last):\\n  File \"train.py\", line 1\\n%s\\n'"
FAILURES = {  # The kubelet turns $$ into $.
    "raises": (f"{TRACEBACK} 'ValueError: bad batch'; exit 1", CLOSED, "Exception"),
    "killed": ("kill -9 $$$$", CLOSED, "Killed"),
    "loader": (
        f"{TRACEBACK} 'RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.'; exit 1",
        CLOSED,
        "DataLoader",
    ),
    "hangs": ("exec sleep 600", TIMED_OUT, "Hang"),
}


def test_a_sweep_is_listed_and_read_after_its_jobs_and_its_resource_are_gone(team):
    jobs = [team.job(f"lr-{loss}", container=shell(TRAIN, loss)) for loss in "523"]
    broken = team.job("lr-bad", container=shell(f"{TRAIN}; {FAILURES['raises'][0]}", "9"))
    team.apply(team.resource(console={}), *jobs, broken)
    first = {name: training_run(team, name) for name in ("lr-5", "lr-2", "lr-3", "lr-bad")}
    team.kubectl("delete", "job", "lr-5")
    team.apply(team.job("lr-5", container=shell(TRAIN, "1")))
    again = training_run(team, "lr-5", lambda run: run["id"] != first["lr-5"]["id"] and "endedAt" in run)
    team.kubectl("delete", "jobs,runtelemetries", "--all")
    team.kubectl("delete", "trainingrun", f"lr-3-{first['lr-3']['id'][-4:]}")

    listed = json.loads(cli(team, "runs", "--sort", "loss", "-o", "json"))
    assert [(run["name"], run["state"], round(run["metrics"]["loss"], 1)) for run in listed] == [
        ("lr-5", "Succeeded", 1.1),
        ("lr-2", "Succeeded", 2.1),
        ("lr-3", "Succeeded", 3.1),
        ("lr-5", "Succeeded", 5.1),
        ("lr-bad", "Failed", 9.1),
    ]
    from_bucket = json.loads(cli(team, "runs", f"s3://{team.bucket}", "--sort", "loss", "-o", "json"))
    for key in ("id", "state", "delivery", "step", "metrics", "workload", "nodes", "attempts", "location"):
        assert [run[key] for run in from_bucket] == [run[key] for run in listed]
    assert cli(team, "logs", "lr-bad").splitlines()[-1] == "ValueError: bad batch"
    rows = list(csv.DictReader(cli(team, "export", "lr-5").splitlines()))
    assert [(row["folder"], row["step"]) for row in rows] == [("console", step) for step in "123"]
    assert again["id"] in rows[0]["run"]
    assert "RunFailed" in event_reasons(team, "TrainingRun")


def test_the_rank_that_a_failure_began_with_is_named(team, tmp_path):
    tmp_path.chmod(0o777)
    disk = {"volumes": [{"name": "disk", "hostPath": {"path": str(tmp_path)}}]}
    mounts = [{"name": "disk", "mountPath": "/disk"}]
    team.apply(team.resource(console={}))
    for name, (victim, peer, _) in FAILURES.items():
        script = f"""{TRAIN}
        if [ $JOB_COMPLETION_INDEX = 0 ]; then touch /disk/$2-up; {AFTER_THE_PEER}; {peer}; fi
        until [ -e /disk/$2-up ]; do sleep 0.1; done; touch /disk/$2; {victim}"""
        team.apply(team.job(name, ranks=2, container=shell(script, "1", name, volumeMounts=mounts), pod=disk))
    for name, (_, _, kind) in FAILURES.items():
        run = training_run(team, name)
        (stored,) = json.loads(cli(team, "runs", run["location"], "-o", "json"))
        for failure in (run["failure"], stored["failure"]):
            assert (failure["rank"], failure["class"], failure["suspect"]) == ("1", kind, name == "hangs")
            assert failure["node"]
    assert '|   File "train.py", line 1' in cli(team, "status", "raises")


def test_a_stopped_job_blames_no_rank_and_an_exit_is_known_without_a_relay(team):
    waiting = shell(f"trap 'exit 143' TERM; {PAUSE}")
    team.apply(
        team.resource(),
        team.job("plain", container=shell("exit 3")),
        team.job("deleted", container=waiting),
        team.job("evicted", container=waiting),
    )
    for name in ("deleted", "evicted"):
        team.paused(name, "a")
    team.kubectl("delete", "job", "deleted")
    team.kubectl("patch", "job", "evicted", "--patch", '{"spec": {"suspend": true}}')
    for name, why in (("deleted", "was deleted"), ("evicted", "was suspended")):
        run = training_run(team, name, lambda run, why=why: f"Job {why}" in run["stateMessage"])
        assert (run["state"], "failure" in run) == ("Stopped", False)
    run = training_run(team, "plain")
    assert (run["state"], run["failure"]["exitCode"]) == ("Failed", 3)
    stored = json.loads(cli(team, "runs", f"s3://{team.bucket}", "-o", "json"))
    assert {run["name"]: run["state"] for run in stored} == {
        "plain": "Failed",
        "deleted": "Stopped",
        "evicted": "Stopped",
    }


def test_illness_and_a_mistyped_bucket_show_in_status_events_and_prometheus(team, release):
    diverges = f"{TRAIN}; echo step=4 loss=nan; echo step=5 loss=nan; {PAUSE}"
    team.apply(
        team.resource(console={}),
        team.resource("impatient", console={}, health={"stallAfter": "3s"}),
        team.resource("mistyped", storage={"url": "s3://no-such-bucket"}),
        team.job("diverges", container=shell(diverges, "1")),
        team.job(
            "hangs",
            resource="impatient",
            container=shell(f"sleep 2; {TRAIN}; while echo waiting; do sleep 1; done", "1"),
        ),
        team.job("nowhere", resource="mistyped", container=shell(PAUSE)),
    )
    operator = json.loads(release.kubectl("get", "pods", "--output=json").stdout)["items"]
    targets = [f"{pod['status']['podIP']}:8080" for pod in operator if pod["status"]["phase"] == "Running"]
    with running_prometheus(targets) as prometheus:
        assert training_run(team, "diverges", lambda run: run.get("health") == "NonFinite")["metrics"] == {
            "loss": "NaN"
        }
        assert training_run(team, "hangs", lambda run: run.get("health") == "Stalled")["step"] == 3
        assert (
            "no-such-bucket"
            in training_run(team, "nowhere", lambda run: run["delivery"] == "Degraded")["message"]
        )
        wait_for(
            lambda: {"RunNonFinite", "RunStalled", "RunDegraded"} <= event_reasons(team, "TrainingRun"),
            "the Events",
        )

        def firing():
            alerts = prometheus.query(f'ALERTS{{alertstate="firing", run_namespace="{team.namespace}"}}')
            return {(each["metric"]["alertname"], each["metric"].get("run")) for each in alerts}

        wait_for(
            lambda: (
                firing() == {("RunTelemetryRunNonFinite", "diverges"), ("RunTelemetryRunStalled", "hangs")}
            ),
            "the alerts",
        )
        assert {rule["health"] for rule in prometheus.rules()} == {"ok"}
        assert not prometheus.query('ALERTS{alertname=~".*Down"}')

        def empty_panels():
            panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
            queries = {
                each["title"]: each["targets"][0]["expr"].replace("$namespace", team.namespace)
                for each in panels
            }
            return {
                title
                for title, query in queries.items()
                if not prometheus.query(query.replace("$__rate_interval", "1m"))
            }

        # Nothing here loses data, breaks a policy, or steps for long enough to have a pace.
        may_be_empty = {
            "Items lost, in all namespaces",
            "Runs that lost data in the last week",
            "Workloads that break a policy",
            "Goodput, the lowest",
        }
        wait_for(lambda: empty_panels() <= may_be_empty, "the dashboard's panels")
