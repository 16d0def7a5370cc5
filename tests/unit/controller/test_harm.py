"""Status says when our containers keep a job from starting or keep failing, and injection pauses."""

import pytest
from msgspec.structs import replace

from runtelemetry.controller.pauses import PAUSE_SECONDS, revised
from runtelemetry.controller.runs.pods import QUIET_SECONDS
from testkit.fakes import pods

CANNOT_PULL = pods.not_started({"waiting": {"reason": "ErrImagePull", "message": "401 Unauthorized"}})
GUARANTEED = {"limits": {"cpu": "1", "memory": "1Gi"}}
UNSCHEDULABLE = {
    "phase": "Pending",
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
}


def exited(code, reason, at):
    times = {"startedAt": pods.timestamp(at), "finishedAt": pods.timestamp(at)}
    return pods.not_started({"terminated": {"exitCode": code, "reason": reason, **times}}, "Failed")


def paused(world):
    world.cluster.pauses = revised(world.cluster.pauses, world.cluster.pods, world.now)
    return {namespace: pause.reason for namespace, pause in world.cluster.pauses.items()}


def test_an_image_that_cannot_be_pulled_is_named_and_pauses_injection_until_it_starts(world):
    pod = world.create(CANNOT_PULL)
    run = world.run()
    assert (run.state, run.pods.blocked) == ("Degraded", 1)
    assert "401 Unauthorized" in run.message
    assert {"AgentCannotStart", "RunDegraded"} <= set(world.announced)
    for _ in range(3):
        assert paused(world) == {"research": "ErrImagePull"}
        world.update(pod, pods.not_started({"waiting": {"reason": "ImagePullBackOff"}}))
        world.wait(PAUSE_SECONDS - 1)
    world.update(pod, pods.not_started({"running": {"startedAt": pods.timestamp(world.now)}}))
    assert (paused(world), world.run().state, world.status().notices) == ({}, "Running", [])


@pytest.mark.parametrize("is_deleted", [True, False])
@pytest.mark.parametrize(("code", "reason"), [(128, "StartError"), (255, "Error")])
def test_a_pause_outlasts_its_pod_and_then_runs_out(world, is_deleted, code, reason):
    pod = world.create(exited(code, reason, world.now))
    if is_deleted:
        world.delete(pod)
    status = world.status()
    assert (status.runs, [notice.reason for notice in status.notices]) == ([], ["AgentCannotStart"])
    assert paused(world) == {"research": "StartError"}
    world.wait(PAUSE_SECONDS - 1)
    assert paused(world)
    world.wait(2)
    assert not paused(world)


@pytest.mark.parametrize(
    "status",
    [
        pods.not_started({"waiting": {"reason": "PodInitializing"}}),
        pods.not_started({"waiting": {"reason": "CreateContainerConfigError"}}),
        exited(137, "OOMKilled", 1_800_000_000),
        exited(255, "Unknown", 1_800_000_000),
    ],
)
def test_what_says_nothing_of_the_image_pauses_nothing(world, status):
    world.create(status)
    assert not paused(world)


@pytest.mark.parametrize(("resources", "state"), [(GUARANTEED, "Degraded"), ({}, "Running")])
def test_a_pod_that_fits_nowhere_shows_if_we_added_to_it(world, resources, state):
    world.create(resources=resources)
    world.create(UNSCHEDULABLE, rank=1, resources=resources)
    run = world.run()
    assert (run.state, "cannot be scheduled" in run.message) == (state, state == "Degraded")


def test_one_restart_is_a_note_and_a_crash_loop_degrades_the_run_until_it_stops(world):
    pod = world.create()
    world.check_in(pod, restarts=1)
    run = world.run()
    assert (run.state, run.pods.restarted) == ("Running", 1)
    assert run.notes == ["The agent of train-0-a was restarted 1 time, last because it raised KeyError."]
    world.check_in(pod, restarts=3)
    run = world.run()
    assert (run.state, run.pods.crash_looping, "KeyError" in run.message) == ("Degraded", 1, True)
    for restarts in (3, 4):
        world.wait(QUIET_SECONDS)
        world.check_in(pod, restarts=restarts)
        assert world.run().state == "Running"
    world.restart()
    world.check_in(pod, restarts=4)
    assert world.run().state == "Running"


def test_a_last_flush_that_never_ran_keeps_the_sums_and_gives_the_cause(world):
    pod = world.create()
    world.check_in(pod, sent_bytes=5)
    of_process_1 = replace(
        pods.record(world.now + 1, sinks={}), restarts=9, last_restart="it ran out of memory"
    )
    world.update(pod, pods.ended(of_process_1, at=world.now))
    run = world.run()
    assert (run.state, run.sinks[0].sent_bytes) == ("Incomplete", 5)
    assert "9 times, last because it ran out of memory" in run.message


def test_a_restart_of_our_whole_container_is_named(world):
    status = pods.running(world.now)
    status["initContainerStatuses"][0]["restartCount"] = 1
    world.create(status)
    assert "runtelemetry-agent of train-0-a was killed" in world.run().notes[0]


def test_a_pause_ends_once_a_later_pod_has_a_working_agent(world):
    earlier = world.create(rank=1)
    world.delete(world.create(exited(128, "StartError", world.now)))
    assert paused(world)
    world.check_in(earlier)
    world.wait(61)
    assert paused(world)
    world.check_in(world.create(job="later"))
    assert not paused(world)
