"""How a run's training stands and ends, from its pods."""

import pytest
from msgspec.structs import replace

from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Workload
from runtelemetry.contract.vitals import Evidence, Vitals
from runtelemetry.controller.runs.ending import ending_of
from runtelemetry.controller.runs.pods import SILENCE_SECONDS
from runtelemetry.controller.state.cluster import LINGER_SECONDS
from runtelemetry.controller.status.training_runs import Kept, Retention, expired
from runtelemetry.runs.training import Ending
from testkit.fakes import pods

BUG = Evidence("Exception", "ValueError: bad batch", context=("Traceback", "ValueError: bad batch"))
CLOSED = Evidence("PeerLost", "Connection closed by peer", is_effect=True)
TIMEOUT = Evidence("Timeout", "Timed out waiting 600000ms", is_effect=True)


def ranks(world, count, **which):
    found = [world.create(rank=rank, **which) for rank in range(count)]
    for rank, pod in enumerate(found):
        world.bodies[pod]["spec"]["nodeName"] = f"node-{rank}"
        world.update(pod, pods.running(world.now) | {"podIP": f"10.0.0.{rank}"})
    return found


def end(world, pod, code, evidence=None, stopped=False, relay=True, reason="Error", **status):
    world.now += 1
    seen = TrainerExit(code, world.now + 0.5, stopped, evidence=evidence) if relay else None
    record = pods.record(world.now, final=True, trainer_exit=seen)
    world.update(pod, pods.ended(record, code, world.now, reason) | status)


def ask_to_delete(world, pod):
    deadline = pods.timestamp(world.now + 30)
    world.bodies[pod]["metadata"] |= {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": 30}
    world.update(pod, world.bodies[pod]["status"])


def stop(world, pod, code=143, **how):
    ask_to_delete(world, pod)
    end(world, pod, code, stopped=True, **how)
    world.delete(pod)


def tell(world, pod, **vitals):
    world.now += 1
    world.cluster.hear(world.cluster.pods[pod], replace(pods.record(world.now), vitals=Vitals(**vitals)))


def test_a_pod_with_a_console_and_no_destination_ends_complete(world):
    (pod,) = ranks(world, 1)
    world.cluster.hear(world.cluster.pods[pod], pods.record(world.now, sinks={}))
    world.now += 1
    world.update(pod, pods.ended(pods.record(world.now, sinks={}, final=True), 0, world.now))
    assert world.status().runs[0].state == "Complete"


def test_a_crash_is_a_failure_with_a_warning_and_its_cause_beats_earlier_effects(world):
    first, second, third = ranks(world, 3)
    world.status()
    end(world, first, 1, CLOSED)
    end(world, third, 1, BUG)
    stop(world, second)
    run = world.summary()
    failure = run.failure
    assert (run.state, run.delivery, world.announced) == ("Failed", "Complete", ["RunFailed"])
    assert (failure.rank, failure.node, failure.kind, failure.line) == ("2", "node-2", "Exception", BUG.line)
    assert not failure.suspect
    assert run.as_json()["failure"]["class"] == "Exception"


@pytest.mark.parametrize("relay", [True, False])
@pytest.mark.parametrize("code", [143, 137, 1, 0])
def test_a_deletion_blames_no_rank(world, code, relay):
    both = ranks(world, 2)
    for pod in both:
        ask_to_delete(world, pod)
    for pod in both:
        end(world, pod, code, stopped=True, relay=relay)
    run = world.summary()
    assert (run.state, run.failure, run.pods.failed) == ("Stopped", None, 0)
    assert run.state_message == "Its pods were deleted."


def test_peers_that_follow_a_preempted_rank_are_not_blamed_either(world):
    preempted, peer = ranks(world, 2)
    why = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    conditions = [why | {"lastTransitionTime": pods.timestamp(world.now)}]
    end(world, preempted, 143, stopped=True, conditions=conditions)
    end(world, peer, 1, CLOSED)
    run = world.summary()
    assert (run.state, run.failure, run.state_message) == ("Stopped", None, "A pod was preempted.")


def test_deleting_a_finished_job_changes_nothing(world):
    (pod,) = ranks(world, 1)
    end(world, pod, 0)
    ask_to_delete(world, pod)
    world.delete(pod)
    world.wait(LINGER_SECONDS + 1)
    assert world.summary().state == "Succeeded"


@pytest.mark.parametrize(
    ("how", "kind"),
    [
        ({"code": 137, "reason": "OOMKilled", "relay": False}, "HostMemory"),
        ({"code": 137}, "Killed"),
        ({"code": 139}, "Crash"),
        ({"code": 129}, "Signal"),
        ({"code": 3, "evidence": Evidence("Launcher", "ChildFailedError", is_effect=True)}, "Exit"),
    ],
)
def test_a_rank_that_dies_without_a_word_is_the_cause(world, how, kind):
    peer, victim = ranks(world, 2)
    end(world, peer, 1, CLOSED)
    end(world, victim, **how)
    failure = world.summary().failure
    assert (failure.rank, failure.kind, failure.suspect) == ("1", kind, False)


def test_an_eviction_is_named_as_the_cause_of_its_peers_errors(world):
    peer, victim = ranks(world, 2)
    end(world, peer, 1, CLOSED)
    world.update(victim, pods.ended(None, 137, world.now) | {"reason": "Evicted", "message": "Low on disk."})
    failure = world.summary().failure
    assert (failure.rank, failure.kind) == ("1", "Evicted")
    assert "Low on disk" in failure.line


def test_the_rank_that_did_not_time_out_is_the_suspect(world):
    pods_ = ranks(world, 4)
    end(world, pods_[0], 1, TIMEOUT)
    for rank in (1, 3):
        end(world, pods_[rank], 1, replace(CLOSED, peer="10.0.0.0"))
    world.now += 1
    stop(world, pods_[2])
    run = world.summary()
    assert (run.state, run.failure.rank, run.failure.kind, run.failure.suspect) == (
        "Failed",
        "2",
        "Hang",
        True,
    )
    assert run.failure.exit_code is None


@pytest.mark.parametrize("restart", [False, True])
def test_each_attempt_has_its_own_outcome(world, restart):
    crashed, peer = ranks(world, 2)
    end(world, crashed, 1, BUG)
    world.delete(crashed)
    again = world.create(suffix="b")  # A JobSet makes each Job anew as soon as that one is gone.
    stop(world, peer)
    second = world.create(rank=1, suffix="b")
    run = world.summary()
    assert (run.state, run.attempts, run.failure.attempt) == ("Running", 2, 0)
    world.wait(LINGER_SECONDS + 1)
    if restart:
        world.status()
        world.restart()
    for pod in (again, second):
        end(world, pod, 0)
    run = world.summary()
    assert (run.state, run.failure, run.attempts) == ("Succeeded", None, 2)
    assert [(each.state, bool(each.failure)) for each in run.history] == [
        ("Failed", True),
        ("Succeeded", False),
    ]


def test_a_restart_in_place_is_an_attempt(world):
    (pod,) = ranks(world, 1)
    world.status()
    world.now += 10
    status, crash = pods.running(world.now), TrainerExit(1, world.now - 0.4, evidence=BUG)
    status["containerStatuses"][0]["lastState"] = pods.ended(None, 1, world.now - 1)["containerStatuses"][0][
        "state"
    ]
    world.update(pod, status)
    record = replace(pods.record(world.now), earlier_exits=(crash,), earlier_lives=1)
    world.cluster.hear(world.cluster.pods[pod], record)
    run = world.summary()
    assert (run.state, run.attempts, run.failure.context) == ("Running", 2, list(BUG.context))
    assert "RunRestarted" in world.announced
    world.now += 10
    end(world, pod, 0)
    run = world.summary()
    assert (run.state, run.attempts, run.failure, run.pods.failed) == ("Succeeded", 2, None, 0)


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        (None, Ending("Stopped", "The JobSet was deleted.")),
        ({"status": {"conditions": [{"type": "Completed", "status": "True"}]}}, Ending("Succeeded")),
        (
            {"spec": {"suspend": True}},
            Ending("Stopped", "The JobSet was suspended, as a queue does to evict it."),
        ),
        (
            {"status": {"conditions": [{"type": "Failed", "status": "True", "reason": "DeadlineExceeded"}]}},
            Ending("Stopped", "The JobSet passed its deadline (DeadlineExceeded)."),
        ),
    ],
)
def test_the_workload_says_why_its_pods_were_deleted(world, body, ending):
    for pod in ranks(world, 2):
        stop(world, pod)
    (run,) = world.cluster.runs.values()
    run.ending = ending_of(Workload(kind="JobSet", uid="u"), body and body | {"metadata": {"uid": "u"}})
    summary = world.summary()
    assert (summary.state, summary.state_message, summary.failure) == (*ending, None)


def test_health_is_announced_with_its_evidence_and_clears_itself(world):
    first, second, silent = ranks(world, 3)
    tell(world, silent)
    assert world.summary().health is None
    tell(world, first, step=50, health="Stalled", health_message="No step for 5 min.", is_regular=True)
    tell(world, second, step=90, health="NonFinite", health_message="loss is NaN.")
    run = world.summary()
    assert (run.health, run.health_message) == (
        "NonFinite",
        "Rank 1: loss is NaN. Rank 0: No step for 5 min.",
    )
    assert {"RunStalled", "RunNonFinite"} <= set(world.announced)
    assert [each.rank for each in run.odd_ranks] == ["0", "1"]
    for pod in (first, second):
        tell(world, pod, step=100, health="Healthy")
    assert (world.summary().health, world.announced) == ("Healthy", ["RunHealthy"])
    world.wait(SILENCE_SECONDS + 1)
    assert world.summary().health is None


def test_a_rank_that_reports_now_and_then_does_not_stall_a_run(world):
    trainer, evaluator = ranks(world, 2)
    tell(world, trainer, step=100, health="Healthy", is_regular=True)
    tell(world, evaluator, step=10, health="Stalled")
    assert world.summary().health == "Healthy"


def test_vital_signs_come_from_the_rank_with_the_loss_and_goodput_leaves_out_repeated_steps(world):
    silent, last = ranks(world, 2)
    began = world.summary().started_at.timestamp()
    tell(world, silent, step=600, first_step=0, metrics={"lr": 0.1})
    world.now = began + 999
    signs = {
        "metrics": {"lm loss": 2.31415},
        "loss_tag": "lm loss",
        "seconds_per_step": 1,
        "seconds_left": 8400,
    }
    tell(world, last, step=600, first_step=500, total_steps=9000, **signs)
    run = world.summary()
    assert run.columns == {"health": "-", "step": "600/9,000", "loss": "2.314", "eta": "2h"}
    assert run.goodput == 0.6


def test_runs_that_failed_or_lost_data_are_removed_last():
    kept = {("a", str(number), ""): Kept("", 1000.0 + number, is_troubled=number < 2) for number in range(5)}
    kept |= {("a", "live", ""): Kept("", None, False), ("b", "old", ""): Kept("", 1.0, True)}
    gone = expired(kept, Retention(seconds=500, per_namespace=3), now=1100)
    assert sorted(name for _, name, _ in gone) == ["2", "3", "old"]


def finish(world, pod, code, **vitals):
    world.now += 1
    ending = TrainerExit(code, world.now + 0.5)
    record = replace(pods.record(world.now, final=True, trainer_exit=ending), vitals=Vitals(**vitals))
    world.update(pod, pods.ended(record, code, world.now))


def test_a_rank_that_ended_at_nan_is_named_though_the_run_succeeded(world):
    for pod, loss in zip(ranks(world, 3), (0.1, "NaN", 0.1), strict=True):
        finish(world, pod, 0, step=9, metrics={"loss": loss}, loss_tag="loss")
    run = world.summary()
    assert run.state == "Succeeded"
    assert [(each.rank, each.message) for each in run.odd_ranks] == [("1", "ended with a loss of NaN")]


def test_the_small_curve_goes_on_through_a_retry(world):
    (first,) = ranks(world, 1)
    finish(world, first, 1, first_step=0, step=5, curve=(9, 8, 7, 6, 5, 4), loss_tag="loss")
    world.now += 5
    finish(world, world.create(suffix="b"), 0, first_step=3, step=4, curve=(2, 1), loss_tag="loss")
    assert world.summary().loss_curve == [9, 8, 7, 2, 1]
