"""The bucket can be trusted, and what did not reach it is named."""

import json

from dev.node.team import SECRET
from testkit import wait_for
from tests.e2e.support import (
    cli,
    ended_run,
    event_reasons,
    read,
    run_when,
    shell,
    sink,
    stored,
    stored_records,
    training_run,
)

KEY = "AWS_SECRET_ACCESS_KEY"
TRACE = "plugins/profile/1/host.xplane.pb"
TRACE_BYTES = 50 * 10**9  # sparse, and more than any machine uploads during this test
PREEMPTED = f"""
import signal
trace = Path(os.environ["RUNTELEMETRY_DIR"], "{TRACE}")

def last_minute(*_):
    trace.parent.mkdir(parents=True)
    trace.touch()
    os.truncate(trace, {TRACE_BYTES})
    log(range(100, 200))
    os._exit(143)

signal.signal(signal.SIGTERM, last_minute)
log(range(100))
pause("a")
"""
PRIVATE_FILES = """
cd "$RUNTELEMETRY_DIR"
echo public > public.txt
umask 077
echo private > private.txt
mkdir folder && echo inner > folder/inner.txt
"""


def test_a_pod_deleted_with_2_seconds_of_grace_stores_its_events_and_names_the_missing_trace(team):
    team.apply(team.resource(), team.job("preempted", PREEMPTED))
    pod = team.paused("preempted", "a")
    run_when(team, "preempted", lambda run: sink(run, "events").get("state") == "ok")
    team.kubectl("delete", "pod", pod["metadata"]["name"], "--grace-period=2")

    run = ended_run(team, "preempted")
    assert run["state"] == "Incomplete"
    assert (sink(run, "events")["lastStep"], sink(run, "events")["dropped"]) == (199, [])
    missing = {"reason": "undelivered", "count": 1, "bytes": TRACE_BYTES, "examples": [TRACE]}
    assert sink(run, "artifacts")["dropped"] == [missing]
    training_run(team, run["name"], lambda kept: kept["message"] == run["message"] and "endedAt" in kept)
    assert f"Lost from artifacts: 1 undelivered (50.0 GB), such as {TRACE}" in cli(team, "status")
    wait_for(lambda: "RunIncomplete" in event_reasons(team, "TrainingRun"), "the Event")

    (record,) = stored_records(team, f"{team.folder('preempted')}/rank-0")
    assert (record["final"], record["sinks"]["artifacts"]["pendingExamples"]) == (True, [TRACE])
    assert TRACE not in stored(team, f"{team.folder('preempted')}/rank-0")
    with team.tensorboard() as board:
        assert board.steps_through(199, f"{team.folder('preempted')}/rank-0") == list(range(200))


def test_private_files_are_uploaded_or_else_named_as_unreadable(team):
    # With no USER in the image, busybox becomes UID 1000 by itself, where a webhook cannot see it.
    becomes_1000 = (
        'echo u:x:1000:1000::/:/bin/sh > /etc/passwd; echo u:x:1000: > /etc/group; exec su u -c "$1"'
    )
    team.apply(
        team.resource(),
        team.resource("other-user", agent={"runAsUser": 2000}),
        team.job("declared", container=shell(PRIVATE_FILES, securityContext={"runAsUser": 1000})),
        team.job("unknown", container=shell(becomes_1000, PRIVATE_FILES)),
        team.job(
            "mismatched",
            resource="other-user",
            container=shell(PRIVATE_FILES, securityContext={"runAsUser": 1000}),
        ),
    )
    for job in ("declared", "unknown"):
        assert team.outcome(job) == "Complete"
        assert ended_run(team, job)["state"] == "Complete"
        assert read(team, f"{team.folder(job)}/rank-0", "private.txt") == b"private\n"
        assert read(team, f"{team.folder(job)}/rank-0", "folder/inner.txt") == b"inner\n"

    assert team.outcome("mismatched") == "Complete"
    assert read(team, f"{team.folder('mismatched')}/rank-0", "public.txt") == b"public\n"
    run = ended_run(team, "mismatched", "other-user")
    (loss,) = sink(run, "artifacts")["dropped"]
    assert (run["state"], loss["reason"], loss["count"]) == ("Incomplete", "unreadable", 2)
    assert sorted(example.rstrip("/") for example in loss["examples"]) == ["folder", "private.txt"]
    assert "agent.runAsUser" in run["message"]


def test_a_failing_upload_shows_while_the_pod_runs_and_catches_up(team):
    bucket = f"{team.bucket}-late"
    job = team.job("early", "log(range(100)); pause('a')")
    team.apply(team.resource(storage={"url": f"s3://{bucket}"}), job)

    run = run_when(team, "early", lambda run: run["state"] == "Degraded")
    assert (run["pods"]["running"], sink(run, "events")["state"]) == (1, "failing")
    assert bucket in run["message"]
    assert "Degraded" in team.kubectl("get", "rt").stdout
    wait_for(lambda: "RunDegraded" in event_reasons(team, "TrainingRun"), "the Event")

    team.minio.client.create_bucket(Bucket=bucket)
    run_when(team, "early", lambda run: run["state"] == "Running")
    team.resume("early", "a")
    run = ended_run(team, "early")
    assert (run["state"], sink(run, "events")["lastStep"]) == ("Complete", 99)


def test_a_wrong_key_or_an_unmounted_folder_does_not_hold_up_training_and_is_reported(team):
    wrong_key = "not-the-right-key"
    team.kubectl("patch", "secret", SECRET, "--patch", json.dumps({"stringData": {KEY: wrong_key}}))
    folder = team.resource("folder")
    folder["spec"]["storage"] = {"url": "file:///results"}
    applied = team.apply(
        team.resource(),
        folder,
        team.job("refused", "log(range(10))"),
        team.job("unmounted", "log(range(10))", resource="folder"),
    )
    assert "mount a writable volume at /results" in applied.stderr
    assert (team.outcome("refused"), team.outcome("unmounted")) == ("Complete", "Complete")

    refused, unmounted = ended_run(team, "refused"), ended_run(team, "unmounted", "folder")
    for run in (refused, unmounted):
        assert (run["state"], sink(run, "events")["dropped"][0]["reason"]) == ("Incomplete", "undelivered")
    assert "/results" in unmounted["message"]
    assert "credentialsSecret" in refused["message"]
    assert wrong_key not in json.dumps(refused) + team.describe()
