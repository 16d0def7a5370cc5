import math
import time

import pytest

from runtelemetry.agent.discovery.tree import Tree
from runtelemetry.agent.process.agent import Agent
from testkit.event_files import NAME, point, write
from testkit.pod import all_whole


def back_after(seconds, pod, bucket):
    """Take the store down, until the pod's clock has moved on by so much."""
    until, sleep = pod.clock.now() + seconds, pod.clock.sleep

    def sleep_and_mend(*arguments):
        sleep(*arguments)
        bucket.down = pod.clock.now() < until

    bucket.down, pod.clock.sleep = True, sleep_and_mend


@pytest.mark.parametrize(("grace", "outage"), [(30, 10), (30, 24), (300, 200), (math.inf, 24)])
def test_a_store_that_has_worked_gets_the_whole_grace_period(new_pod, logs, bucket, grace, outage):
    pod = new_pod(grace_seconds=grace)
    write(logs / NAME, point(1))
    pod.flush()
    write(logs / "the-first-artifact.bin", b"x")
    back_after(outage, pod, bucket)
    assert all_whole(pod.finish()) and "the-first-artifact.bin" in bucket.files()


def test_a_store_that_has_never_worked_does_not_hold_the_pod(new_pod, logs, bucket):
    pod, bucket.down = new_pod(grace_seconds=300), True
    write(logs / NAME, point(1))
    began = pod.clock.now()
    assert pod.finish().sinks["events"].pending_bytes == len(point(1))
    assert pod.clock.now() - began < 15


@pytest.mark.parametrize(("grace", "finishes"), [(math.inf, True), (2, False)])
def test_a_slow_last_scan_goes_on_while_it_makes_progress(new_pod, logs, monkeypatch, grace, finishes):
    monkeypatch.setattr("runtelemetry.agent.process.agent.SILENT_PATIENCE_SECONDS", 3)
    look = Tree._look
    monkeypatch.setattr(
        Tree, "_look", lambda *arguments, **options: (time.sleep(0.06), look(*arguments, **options))
    )
    for number in range(60):
        write(logs / f"{number}.bin", b"x")
    agent = Agent(new_pod(grace_seconds=grace).settings)
    agent.start()
    record = agent.drain()
    assert all_whole(record) == finishes
    assert any("last scan" in note for note in record.notes) != finishes
    assert not record.sinks["artifacts"].last_error


def test_a_failure_after_a_flush_is_shown_and_ends_no_worker(new_pod, logs, bucket, monkeypatch):
    pod = new_pod()
    write(logs / NAME, point(1))
    with monkeypatch.context() as patch:
        patch.setattr(pod.agent._sinks["events"], "_after_flush", lambda: 1 / 0)
        assert "ZeroDivisionError" in pod.flush().sinks["events"].last_error
    write(logs / NAME, point(2))
    assert all_whole(pod.flush()) and bucket.steps() == [1, 2]
