import math
import threading
from dataclasses import fields

import pytest
from grpc import StatusCode

from runtelemetry.agent.process.agent import Agent
from runtelemetry.contract.checkin import Reply
from runtelemetry.contract.settings import Controller, Storage
from runtelemetry.vertex import ids
from testkit import wait_for
from testkit.event_logs import append, image, scalars
from testkit.fakes.vertex import PROJECT, REGION, Unknowns

WRITE = "WriteTensorboardExperimentData"
TAGS = [f"tag{n}" for n in range(10)]
IN_A_CLUSTER = {"controller": Controller("127.0.0.1", 1, "controller", "")}
FLIPPED = {each.name: not each.default for each in fields(Unknowns)} | {"max_request_bytes": 64 * 1024}


def all_of(steps, tags=TAGS, run="default"):
    return {(run, tag): {step: step for step in steps} for tag in tags}


def flush_until_done(pod):
    wait_for(lambda: pod.flush().whole, "everything to be sent")


@pytest.mark.parametrize("switches", [{}, *({name: way} for name, way in FLIPPED.items()), FLIPPED], ids=str)
def test_each_unknown_either_way(fake, logs, start_pod, switches):
    fake.tensorboard.unknowns = Unknowns(**switches)
    append(logs, scalars(range(3), TAGS[:5], value=lambda _: -1))
    start_pod("earlier").finish()
    append(logs, scalars(range(400), TAGS))
    append(logs / "eval", scalars(range(20), value=lambda step: step if step < 10 else math.nan))

    result = start_pod().finish()

    held = fake.scalars()
    kept = 10 if switches.get("rejects_non_finite") else 20
    assert list(held.pop(("eval", "loss"))) == list(range(kept))
    assert held == all_of(range(400))
    assert (result.pending_items, sum(each.count for each in result.dropped)) == (0, 20 - kept)
    assert fake.calls[WRITE] < 20


@pytest.mark.parametrize("atomic", [True, False])
def test_a_rejected_point_costs_no_other(fake, logs, start_pod, atomic):
    fake.tensorboard.unknowns.atomic_writes = atomic
    fake.tensorboard.also_invalid = lambda series, point: (series.display_name, point.step) == ("tag3", 77)
    append(logs, scalars(range(100), TAGS))
    result = start_pod().finish()
    expected = all_of(range(100))
    del expected["default", "tag3"][77]
    assert fake.scalars() == expected
    assert [(each.reason, each.count, each.examples) for each in result.dropped] == [
        ("rejected", 1, ("default: tag3",))
    ]


def test_a_rejected_series_does_not_use_up_the_quota(fake, logs, start_pod):
    fake.tensorboard.also_invalid = lambda series, point: series.display_name == "tag0"
    append(logs, scalars(range(500), TAGS))
    result = start_pod().finish()
    assert fake.scalars() == all_of(range(500)) | {("default", "tag0"): {}}
    assert result.dropped[0].count == 500
    assert fake.calls[WRITE] < 70


def test_nothing_is_lost_with_a_third_of_all_calls_failing(fake, gcs, logs, start_pod):
    pod = start_pod()
    fake.failing_part = 1 / 3
    for start in range(0, 1200, 100):
        append(logs / f"run{start % 3}", scalars(range(start, start + 100), TAGS) + image(start))
        flush_until_done(pod)
    assert sum(map(len, fake.scalars().values())) == 12_000
    assert sum(len(each.points) for each in fake.series() if each.tag == "sample") == 12
    assert pod.record().errors > 0
    assert pod.record().sent_items == 12_012


def test_a_restart_sends_at_most_one_batch_again(fake, logs, start_pod):
    append(logs, scalars(range(2000), TAGS))
    pod = start_pod()

    def lose_the_third_reply(method):
        if fake.calls[WRITE] == 3:
            fake.refuse["*"] = StatusCode.PERMISSION_DENIED
            raise ConnectionError

    fake.after_call = lose_the_third_reply
    assert "roles/aiplatform.user" in pod.flush().last_error
    assert pod.record().pending_bytes > 0
    fake.after_call, fake.refuse = lambda method: None, {}

    assert start_pod().finish().whole
    assert fake.scalars() == all_of(range(2000))
    assert fake.tensorboard.received == 25_000


def test_an_exhausted_quota_slows_the_pod_and_loses_nothing(fake, logs, start_pod):
    append(logs, scalars(range(3), TAGS))
    pod = start_pod()
    began = pod.clock.now()
    fake.refuse_next.append(StatusCode.RESOURCE_EXHAUSTED)
    assert pod.flush(0).whole
    assert fake.scalars() == all_of(range(3))
    assert pod.clock.now() - began >= 0.5


def test_failing_metadata_holds_up_no_points(fake, logs, start_pod):
    fake.refuse["Metadata"] = StatusCode.PERMISSION_DENIED
    append(logs, scalars(range(3), TAGS))
    result = start_pod().finish()
    assert fake.scalars() == all_of(range(3))
    assert (result.whole, result.errors) == (True, 0)
    assert "Experiments page" in result.notes[0]


def test_a_deleted_experiment_is_made_and_filled_again(fake, logs, start_pod):
    append(logs, scalars([0], TAGS))
    pod = start_pod()
    pod.flush()
    fake.delete(f"{fake.instances()[0].name}/experiments/llama")
    append(logs, scalars([1], TAGS))
    flush_until_done(pod)
    assert fake.scalars() == all_of([0, 1])
    assert "deleted" in pod.record().notes[0]


def test_a_named_instance_that_is_missing_keeps_the_data(fake, logs, start_pod):
    append(logs, scalars([0]))
    pod = start_pod(tensorboard="123")
    assert "tensorboards/123" in pod.flush().last_error
    assert pod.record().pending_items == 1
    assert not fake.instances()


def test_a_pod_waits_for_its_instance_and_fills_a_new_one_from_the_start(fake, logs, start_pod):
    def announce():
        pod.agent.apply(Reply(tensorboard=ids.instance(PROJECT, REGION, fake.add_instance())))

    append(logs, scalars(range(3), TAGS))
    pod = start_pod(tensorboard="", settings=IN_A_CLUSTER)
    pod.flush()
    assert (pod.record().pending_items, fake.calls) == (1, {})

    announce()
    pod.flush()
    assert fake.scalars() == all_of(range(3))

    fake.delete(fake.instances()[0].name)
    announce()
    pod.flush()
    assert fake.scalars() == all_of(range(3))
    assert pod.record().whole


def test_a_restarted_agent_remembers_its_instance_while_the_controller_is_down(fake, logs, start_pod):
    append(logs, scalars([0], TAGS))
    pod = start_pod(tensorboard="", settings=IN_A_CLUSTER)
    pod.agent.apply(Reply(tensorboard=ids.instance(PROJECT, REGION, fake.add_instance())))
    pod.flush()
    append(logs, scalars([1], TAGS))
    assert start_pod(tensorboard="", settings=IN_A_CLUSTER).finish().whole
    assert fake.scalars() == all_of([0, 1])


def test_without_a_controller_the_sink_provisions_and_replaces_its_instance(fake, logs, start_pod):
    append(logs, scalars([0], TAGS))
    pod = start_pod(tensorboard="")
    flush_until_done(pod)
    flush_until_done(start_pod("another", tensorboard=""))
    (first,) = fake.instances()

    fake.delete(first.name)
    append(logs, scalars([1], TAGS))
    flush_until_done(pod)
    assert len(fake.instances()) == 1
    assert fake.scalars() == all_of([0, 1])


def test_the_bucket_does_not_wait_for_a_vertex_that_hangs_and_then_fails(fake, logs, start_pod, tmp_path):
    answer = threading.Event()
    fake.after_call = lambda method: answer.wait()
    append(logs, scalars(range(3), TAGS))
    usual = {"storage": Storage(f"file://{tmp_path}/bucket", "run"), "flush_seconds": 0.05}
    agent = Agent(start_pod(settings=usual).settings)
    agent.start()
    try:
        wait_for(lambda: fake.calls and agent.record().sinks["events"].state == "ok", "the bucket")
        assert not agent.record().sinks["vertex"].sent_items
        fake.refuse["*"] = StatusCode.UNAVAILABLE
        answer.set()
        wait_for(lambda: agent.record().sinks["vertex"].state == "failing", "the failure to show")
        fake.refuse.clear()
        wait_for(lambda: agent.record().sinks["vertex"].state == "ok", "the recovery")
    finally:
        answer.set()
        result = agent.drain()
    assert result.sinks["vertex"].whole
    assert fake.scalars() == all_of(range(3))
