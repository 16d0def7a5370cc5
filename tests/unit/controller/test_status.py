"""From pods and records to status, with no API server and a clock that the test turns."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from runtelemetry.api.status import MAX_NAMED_PODS, MAX_RUNS
from runtelemetry.contract.record import NOTHING_WRITTEN, Omission, SinkRecord, TrainerExit
from runtelemetry.contract.settings import Identity, Storage
from runtelemetry.controller.metrics import MOST_UNKNOWN_REASONS, Metrics
from runtelemetry.controller.runs.pods import FIRST_CHECK_IN_SECONDS, SILENCE_SECONDS
from runtelemetry.controller.state.cluster import LINGER_SECONDS
from runtelemetry.controller.state.resources import key_of
from runtelemetry.stores import layout
from testkit.controller import condition
from testkit.fakes import pods
from tests.unit.controller.world import World


def test_health_waits_for_acknowledged_data(world):
    assert condition(world.status(), "Delivering") == ("Unknown", "NoRuns")
    pod = world.create()
    world.check_in(pod, state="waiting")
    assert condition(world.status(), "Delivering") == ("Unknown", "Waiting")
    world.check_in(pod, sent_bytes=1)
    assert condition(world.status(), "Delivering") == ("True", "Delivering")


def test_a_failing_sink_degrades_the_run_until_it_recovers(world):
    pod = world.create()
    world.check_in(pod, sinks={"vertex": SinkRecord("failing", last_error="UNAVAILABLE")})
    assert "UNAVAILABLE" in world.run().message
    assert "RunDegraded" in world.announced
    world.check_in(pod, sinks={"vertex": SinkRecord("ok", errors=3, last_error="UNAVAILABLE")})
    run = world.run()
    assert (run.state, run.message, run.sinks[0].errors) == ("Running", "", 3)
    assert world.announced == ["RunRecovered"]


def test_a_dead_pods_failing_sink_does_not_describe_its_successor(world):
    world.finish(world.create(), state="failing", last_error="timeout")
    world.check_in(world.create(suffix="b"))
    assert world.run().sinks[0].state == "ok"


def test_time_alone_changes_nothing(world):
    world.finish(world.create(), sent_bytes=5)
    first = world.status()
    world.wait(1000)
    assert world.status() == first
    world.restart()
    assert (world.status(), world.announced) == (first, [])


def test_unheard_pods_are_counted(world):
    world.create()
    world.check_in(world.create(rank=1))
    world.create(rank=2, status={"phase": "Pending"})
    assert (world.status().pods.never_checked_in, world.run().state) == (0, "Running")
    world.wait(SILENCE_SECONDS + 1)
    counts = world.status().pods
    assert (counts.never_checked_in, counts.silent, counts.pending, world.run().state) == (
        1,
        1,
        1,
        "Degraded",
    )


def test_a_pod_that_never_started_lost_nothing(world):
    world.delete(world.create(status={"phase": "Pending"}))
    assert world.status().runs == []


def test_a_pod_with_unusable_settings_counts_as_uninjected(world):
    pod = world.create()
    world.bodies[pod] = json.loads(json.dumps(world.bodies[pod]).replace("{rank}", "{rnak}"))
    world.restart()
    status = world.status()
    assert (status.runs, status.uninjected.count) == ([], 1)


def test_a_killed_agent_leaves_its_pod_incomplete(world):
    pod = world.create()
    world.check_in(pod, pending_items=1, pending_bytes=9, pending_examples=("trace.pb",))
    world.update(pod, pods.ended(None, at=world.now))
    run = world.run()
    assert (run.state, run.pods.vanished, run.sinks[0].pending_bytes) == ("Incomplete", 1, 0)
    assert [(each.bytes, each.examples) for each in run.sinks[0].dropped] == [(9, ["trace.pb"])]


def test_more_time_is_not_the_remedy_for_a_killed_agent(world):
    pod = world.create()
    world.check_in(pod, pending_items=1)
    world.update(pod, pods.ended(None, at=world.now))
    assert "restarts of the runtelemetry-agent" in world.run().message
    assert "terminationGracePeriodSeconds" not in world.run().message


@pytest.mark.parametrize(("exit_code", "state"), [(0, "Incomplete"), (1, "Incomplete"), (137, "Complete")])
def test_a_record_from_before_the_trainers_end_is_not_final(world, exit_code, state):
    status = pods.ended(pods.record(world.now, final=True, sent_items=1), exit_code, at=world.now)
    status["containerStatuses"][0]["state"]["terminated"]["finishedAt"] = pods.timestamp(world.now + 5)
    world.update(world.create(), status)
    run = world.run()
    assert (run.state, run.pods.vanished) == (state, state == "Incomplete")


def test_a_final_check_in_may_follow_a_forced_deletion(world):
    pod = world.create()
    world.delete(pod)
    world.check_in(pod, final=True, sent_bytes=3)
    world.wait(LINGER_SECONDS + 1)
    assert not world.cluster.pods
    assert (world.run().state, world.run().sinks[0].sent_bytes) == ("Complete", 3)


@pytest.mark.parametrize(("second_wrote", "reason"), [(True, "Complete"), (False, "WroteNothing")])
def test_a_run_wrote_nothing_only_if_no_rank_did(world, second_wrote, reason):
    world.finish(world.create(), wrote_nothing=True)
    world.finish(world.create(rank=1), wrote_nothing=not second_wrote)
    assert condition(world.status(), "Delivering")[1] == reason
    assert ("/telemetry" in world.run().message) != second_wrote


def test_the_first_failure_is_found_within_a_second_and_kept(world):
    ranks = [world.create(rank=rank) for rank in range(3)]
    for pod, code, fraction in zip(ranks, (143, 1, 143), (0.7, 0.2, 0.5), strict=True):
        record = pods.record(world.now, final=True, trainer_exit=TrainerExit(code, world.now + fraction))
        world.update(pod, pods.ended(record, code, world.now))
        world.delete(pod)
    world.wait(LINGER_SECONDS + 1)
    world.status()
    world.restart()
    run = world.run()
    assert (run.first_failure.rank, run.first_failure.exit_code, run.pods.failed) == ("1", 1, 3)


@pytest.mark.parametrize(("exit_code", "shown"), [(2, 2), (0, None)])
@pytest.mark.parametrize("pause", [1, LINGER_SECONDS + 1])
def test_a_job_that_is_applied_again_shows_its_own_outcome(world, pause, exit_code, shown):
    first = world.create()
    world.finish(first, exit_code=1)
    world.delete(first)
    world.wait(pause)
    second = world.create(suffix="b")
    assert world.run().first_failure.exit_code == 1
    world.finish(second, exit_code)
    failure = world.run().first_failure
    assert (failure and failure.exit_code) == shown


def test_the_replacement_of_one_rank_does_not_hide_the_first_failure(world):
    crashed, peer = world.create(), world.create(rank=1)
    world.finish(crashed, exit_code=1)
    world.delete(crashed)
    replacement = world.create(suffix="b")
    for pod in (peer, replacement):
        world.finish(pod, exit_code=143)
        world.delete(pod)
        world.wait(LINGER_SECONDS + 1)
        assert world.run().first_failure.exit_code == 1


def test_one_ranks_hint_that_it_wrote_nothing_is_not_a_note_of_the_run(world):
    record = pods.record(world.now, final=True, wrote_nothing=True)
    notes = (f"{NOTHING_WRITTEN} /telemetry.", "Another note.")
    world.update(world.create(), pods.ended(replace(record, notes=notes)))
    world.finish(world.create(rank=1))
    assert (world.run().message, world.run().notes) == ("", ["Another note."])


@pytest.mark.parametrize(
    ("name", "sink", "remedy"),
    [
        ("artifacts", SinkRecord("ok", dropped=(Omission("unreadable", 1),)), "agent.runAsUser"),
        ("artifacts", SinkRecord(pending_items=1), "terminationGracePeriodSeconds"),
        ("events", SinkRecord("failing", last_error="DeniedError: no"), "credentialsSecret"),
        ("vertex", SinkRecord("failing", last_error="ThrottledError: slow down"), "quota"),
        ("events", SinkRecord("ok", written_bytes=9, delivered_bytes=8), "did not account for"),
        ("vertex", SinkRecord(pending_items=1), "VertexReady"),
    ],
)
def test_a_loss_comes_with_its_remedy(world, name, sink, remedy):
    world.finish(world.create(), sinks={name: sink})
    assert remedy in world.run().message


@pytest.mark.parametrize("name", ["events", "vertex", "cloudLogging"])
@pytest.mark.parametrize(
    ("error", "is_about_rights"),
    [
        ("DeniedError: PutObject on s3://b/k: AccessDenied", True),
        ("ServiceError: PutObject on s3://b/k: SignatureDoesNotMatch: check your key", True),
        ("VertexError: PERMISSION_DENIED: no role", True),
        ("ServiceError: s3://credentials/k: Connection refused", False),
        ("MissingError: NoSuchBucket", False),
        ("The last scan of the watched paths did not finish.", False),
        ("", False),
    ],
)
def test_only_an_error_about_rights_blames_the_credentials(world, name, error, is_about_rights):
    world.finish(world.create(), sinks={name: SinkRecord("failing", pending_items=1, last_error=error)})
    assert ("credentials" in world.run().message.replace(error, "")) == is_about_rights


def test_an_unfinished_scan_is_named_and_asks_for_time(world):
    note = "The last scan of the watched paths did not finish."
    world.finish(world.create(), pending_items=1, notes=(note,))
    run = world.run()
    assert (run.state, run.sinks[0].notes) == ("Incomplete", [note])
    assert "terminationGracePeriodSeconds" in run.message and "credentials" not in run.message


@pytest.mark.parametrize(("delivered", "state"), [(70, "Complete"), (69, "Incomplete")])
def test_a_run_is_complete_only_if_its_ledger_balances(world, delivered, state):
    for rank in range(2):
        pod = world.create(rank=rank)
        world.finish(pod, written_bytes=100, delivered_bytes=delivered, skipped=(Omission("thinned", 3, 30),))
    world.delete(pod)
    world.wait(LINGER_SECONDS + 1)
    world.status()
    world.restart()
    run = world.run()
    assert (run.state, run.sinks[0].written_bytes, run.sinks[0].delivered_bytes) == (
        state,
        200,
        2 * delivered,
    )


def test_a_restart_keeps_the_sums_until_the_pods_have_spoken(world):
    world.check_in(world.create(), sent_bytes=70)
    before = world.run()
    world.restart()
    assert world.run() == before
    world.wait(FIRST_CHECK_IN_SECONDS + 1)
    assert world.run().pods.never_checked_in == 1


def test_requests_that_kueue_misses_are_summed_over_unfinished_pods(world):
    ranks = [
        world.create(rank=rank, resources={"limits": {"cpu": "1", "memory": "1Gi"}}) for rank in range(65)
    ]
    world.finish(ranks[0])
    each = world.cluster.pods[ranks[1]].admission.added_millicores
    assert each > 0
    assert world.status().uncounted_requests.cpu == f"{64 * each}m"


def test_a_policy_reports_the_pods_that_only_it_covers():
    world = World(pods.policy("platform", {"defaults": pods.STORAGE}))
    world.check_in(world.create(label=""), sent_bytes=4)
    status = world.status()
    assert (status.pods.running, status.affected_pods) == (1, 1)
    assert status.runs[0].location == "s3://bucket/telemetry/research/train"


def test_a_policy_that_selects_pods_can_bring_a_resource_its_vertex_project(world):
    vertex = {"project": "my-project", "region": "us-central1"}
    policy = pods.policy(
        "tpu", {"podSelector": {"matchLabels": {"tpu": "yes"}}, "defaults": {"vertex": vertex}}
    )
    policy["metadata"] |= {"uid": "policy", "generation": 1}
    world.cluster.see_object(policy)
    assert world.status().vertex is None
    world.create(labels={"tpu": "yes"}, policies=[policy])
    assert condition(world.status(), "VertexReady") == ("Unknown", "Checking")


def test_status_stays_small_and_shows_both_live_and_ended_runs(world):
    noise = "\N{SNOWMAN}" * 5000
    losses = tuple(Omission(f"{number}{noise}", 2**70, -5, (noise, noise + "2")) for number in range(50))
    for number in range(3 * MAX_RUNS):
        pod = world.create(job=f"job{number}")
        say = world.finish if number < MAX_RUNS else world.check_in
        say(pod, dropped=losses, notes=(noise,), last_step=2**80, lag_seconds=1e300)
        world.create(job=f"missed{number}", injected=False)
    status = world.status()
    assert len(json.dumps(status.as_json(), ensure_ascii=False).encode()) < 200_000
    assert {run.state for run in status.runs} == {"Degraded", "Incomplete"}
    assert len(status.runs) + status.omitted_runs == status.uninjected.count == 3 * MAX_RUNS
    assert len(status.uninjected.pods) == MAX_NAMED_PODS
    assert max(loss.count for loss in status.runs[0].sinks[0].dropped) < 2**63


def test_old_runs_are_forgotten(world):
    for number in range(2 * MAX_RUNS):
        pod = world.create(job=f"job{number}")
        world.finish(pod)
        world.delete(pod)
    world.wait(LINGER_SECONDS + 1)
    assert [run.name for run in world.status().runs] == [f"job{n}" for n in range(2 * MAX_RUNS)][
        : -MAX_RUNS - 1 : -1
    ]
    assert len(world.cluster.tracked[key_of(world.manifest)].runs) == MAX_RUNS


def test_metrics_count_each_byte_once_and_keep_their_labels_few(world):
    old = world.create()
    world.wait(10)
    world.restart()
    registry = CollectorRegistry()
    world.cluster.on_record = Metrics(world.cluster, registry).count_record
    new = world.create(rank=1)
    for sent in range(1, 2 * MOST_UNKNOWN_REASONS):
        world.check_in(old, sent_bytes=10_000 + sent)
        world.check_in(new, sent_bytes=sent, dropped=(Omission(f"reason{sent}", 1),))
    labels = {"run_namespace": "research", "sink": "events"}
    assert registry.get_sample_value("runtelemetry_sent_bytes_total", labels) == sent + sent - 1
    drops = [
        s for family in registry.collect() for s in family.samples if s.name == "runtelemetry_drops_total"
    ]
    assert len(drops) == MOST_UNKNOWN_REASONS + 1


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("{namespace}/{run_name}/rank-{rank:03d}", "s3://b/ns/run"),
        ("{run_name}/{attempt}/{pod}", "s3://b/run"),
        ("{run_name}", "s3://b/run"),
        ("rank{rank}/{run_name}", "s3://b"),
    ],
)
def test_a_runs_location_holds_all_its_ranks(path, expected):
    assert layout.run_url(Storage("s3://b/", path), Identity("ns", "run", pod="p")) == expected


STEPS = st.sampled_from(["create", "send", "finish", "delete", "wait", "restart", "delete unseen"])


@settings(max_examples=150)
@given(st.lists(st.tuples(STEPS, st.integers(0, 9)), max_size=25))
def test_no_history_counts_a_pod_or_a_byte_twice(steps):
    world, sent, finished, exact = World(), {}, set(), True
    for step, choice in [("create", 0), *steps]:
        present = list(world.bodies)
        pod = present[choice % len(present)] if present else None
        if step == "create":
            sent[world.create(rank=len(sent))] = 0
        elif step in ("send", "finish") and pod and pod not in finished:
            sent[pod] += 10 + choice
            (world.check_in if step == "send" else world.finish)(pod, sent_bytes=sent[pod])
            finished |= {pod} if step == "finish" else set()
        elif step == "delete" and pod:
            exact &= world.cluster.pods[pod].record is not None or not sent[pod]
            world.delete(pod)
        elif step == "wait":
            world.wait(20 * choice)
        elif step in ("restart", "delete unseen"):
            if step == "delete unseen" and pod:
                del world.bodies[pod]
                exact = False
            world.restart()
        world.status()
    for pod in world.bodies.keys() - finished:
        world.finish(pod, sent_bytes=sent[pod])
        finished.add(pod)
    run = world.run()
    reported = sum(sink.sent_bytes for sink in run.sinks)
    assert run.pods.total == run.pods.complete + run.pods.incomplete == len(sent)
    assert run.pods.complete <= len(finished)
    assert reported <= sum(sent.values())
    assert not exact or (reported, run.pods.complete) == (sum(sent.values()), len(finished))
