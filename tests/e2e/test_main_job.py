"""Apply a RunTelemetry, label a Job, and see its curves."""

from dev.demo import JOB, LAST_STEP, RESOURCE, quickstart_manifests
from dev.node import ADDRESS
from dev.node.team import agent_ending, final_record, is_injected
from testkit import free_port, wait_for

NEVER_SCHEDULED = {"schedulingGates": [{"name": "runtelemetry.dev/test"}]}


def test_a_resource_and_its_job_in_one_apply_are_injected_50_times_of_50(team):
    names = [f"run-{number}" for number in range(50)]
    pairs = [(team.resource(name), team.job(name, resource=name, pod=NEVER_SCHEDULED)) for name in names]
    team.apply(*(manifest for pair in pairs for manifest in pair))
    wait_for(lambda: len(team.pods()) == 50, "a pod for each Job")
    assert [pod["metadata"]["name"] for pod in team.pods() if not is_injected(pod)] == []


def test_a_live_tensorboard_shows_every_step_once(team):
    script = "log(range(100)); pause('a'); log(range(100, 200)); pause('b'); log(range(200, 300))"
    team.apply(team.resource(), team.job("live", script))
    with team.tensorboard() as board:
        assert board.steps_through(99, f"{team.folder('live')}/rank-0") == list(range(100))
        team.resume("live", "a")
        assert board.steps_through(199, f"{team.folder('live')}/rank-0") == list(range(200))
        team.resume("live", "b")
        assert team.outcome("live") == "Complete"
        assert board.steps_through(299, f"{team.folder('live')}/rank-0") == list(range(300))
    assert len([key for key in team.minio.sizes(team.bucket) if "tfevents" in key]) == 1
    assert agent_ending(team.pods("live")[0])["exitCode"] == 0


def test_the_quickstart_learns_and_its_status_says_where_the_run_is(team):
    manifests = quickstart_manifests(team)
    manifests[0]["spec"]["storage"]["url"] = f"s3://{team.bucket}"
    team.apply(*manifests)
    assert team.outcome(JOB) == "Complete"
    with team.tensorboard() as board:
        assert board.steps_through(LAST_STEP, f"{team.folder(JOB)}/rank-0") == list(range(LAST_STEP + 1))
        assert board.curve(f"{team.folder(JOB)}/rank-0", "accuracy")[-1][1] > 0.95
    (run,) = wait_for(lambda: [run for run in team.status(RESOURCE).get("runs", ()) if "endedAt" in run])
    assert (run["state"], run["location"]) == (
        "Complete",
        f"s3://{team.bucket}/{team.namespace}/{team.folder(JOB)}",
    )


def test_the_job_succeeds_with_the_store_unreachable_and_the_loss_is_reported(team):
    nothing_listens = {"endpoint": f"http://{ADDRESS}:{free_port()}"}
    job = team.job("cut-off", "log(range(100))", pod={"terminationGracePeriodSeconds": 10})
    team.apply(team.resource(storage=nothing_listens), job)
    assert team.outcome("cut-off") == "Complete"
    (pod,) = team.pods("cut-off")
    assert agent_ending(pod)["exitCode"] == 0
    events = final_record(pod)["sinks"]["events"]
    assert events["state"] == "failing"
    assert events["pendingBytes"] > 0


def test_jobs_succeed_with_the_operator_scaled_to_zero(team, changed_release):
    team.apply(team.resource(), team.job("before", "log(range(50)); pause('a'); log(range(50, 100))"))
    team.paused("before", "a")
    changed_release.kubectl("scale", "deployments", "--all", "--replicas=0")
    wait_for(lambda: not changed_release.kubectl("get", "pods", "-oname").stdout, "the operator to be gone")

    team.apply(team.job("during", "log(range(10))"))
    team.resume("before", "a")
    assert (team.outcome("before"), team.outcome("during")) == ("Complete", "Complete")
    assert not is_injected(team.pods("during")[0])
    with team.tensorboard() as board:
        assert board.steps_through(99, f"{team.folder('before')}/rank-0") == list(range(100))
