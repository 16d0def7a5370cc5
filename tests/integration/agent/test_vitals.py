"""Vital signs and curves in the real agent, from a spool that the relay's own recorder writes."""

import os
from pathlib import Path

import pytest

from runtelemetry.agent.vitals import curve_files, curves
from runtelemetry.contract.settings import Console, Identity, Storage
from runtelemetry.relay import spool
from runtelemetry.relay.spool import Recorder
from testkit.event_files import NAME, TensorBoard, bulky_record, header, point, write
from testkit.pod import Pod, all_whole, losses


@pytest.fixture
def new_pod(settings_with):
    def new_pod(**changes):
        pod = Pod(settings_with(**{"console": Console(), "container": "main", "flush_seconds": 10} | changes))
        return pod, Recorder(f"{pod.settings.console_dir}/main", find_checkpoints=False)

    return new_pod


def lines(steps, loss=2.5):
    return "".join(f"step {step} loss={loss}\n" for step in steps).encode()


def stored_steps(tmp_path):
    return TensorBoard(str(tmp_path / "bucket/rank-0/console")).steps()


def test_curves_reach_the_bucket_once_across_kills_and_up_to_the_last_line(new_pod, tmp_path, monkeypatch):
    pod, relay = new_pod()
    relay.record(0, lines(range(5)))
    pod.flush()
    relay.record(0, lines(range(5, 10)))
    with monkeypatch.context() as patch:
        patch.setattr(curve_files.Outbox, "write", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in pod.flush().notes[-1]
    pod.restart()
    pod.flush()
    relay.record(0, lines(range(10, 15)))
    record = pod.finish()
    assert stored_steps(tmp_path) == list(range(15)) and all_whole(record) and not record.wrote_nothing
    (note,) = record.notes  # The trainer might be writing its events to a folder that is not watched.
    assert "only curves are from its console" in note
    assert (record.vitals.step, record.vitals.metrics, record.vitals.health) == (14, {"loss": 2.5}, None)


@pytest.mark.parametrize(
    "changes",
    [{"console": Console(metrics=False)}, {"identity": Identity("a", "b", 1, world_size=4, pod="p")}],
)
def test_some_pods_store_no_curves_but_still_have_a_health(new_pod, tmp_path, changes):
    pod, relay = new_pod(**changes)
    relay.record(0, lines(range(5), "nan"))
    vitals = pod.flush().vitals
    assert (vitals.health, vitals.metrics) == ("NonFinite", {"loss": "NaN"})
    pod.finish()
    assert not list(tmp_path.rglob("*tfevents*"))


def test_a_restart_of_the_trainer_starts_afresh(new_pod):
    pod, relay = new_pod()
    relay.record(0, lines(range(50), "nan"))
    assert pod.flush().vitals.health == "NonFinite"
    relay.finish(1, pod.clock.wall())
    relay = Recorder(f"{pod.settings.console_dir}/main", find_checkpoints=False)
    assert pod.flush().vitals.health == "Starting"
    relay.record(0, lines([20]))
    vitals = pod.flush().vitals
    assert (vitals.health, vitals.step, vitals.first_step) == ("Healthy", 20, 0)


def test_a_store_that_is_down_is_no_stall_and_a_restarted_agent_knows_the_rhythm(settings_with, watched):
    write(watched / "file", b"")
    pod = Pod(settings_with(flush_seconds=60, storage=Storage(f"file://{watched}/file/bucket", "x")))
    assert pod.flush().vitals is None
    write(watched / NAME, header(), bulky_record(0, 2**20))
    assert pod.flush().vitals.health == "Starting"
    for step in range(8):
        write(watched / NAME, point(step), point(step * 512, "loss vs samples"))
        record = pod.flush()
    assert (record.sinks["events"].state, record.vitals.health, record.vitals.step) == (
        "failing",
        "Healthy",
        7,
    )
    pod.restart()
    assert [pod.flush().vitals.health for _ in range(5)] == ["Healthy"] * 4 + ["Stalled"]


def test_files_that_were_there_at_the_start_give_values_and_no_health(settings_with, watched):
    write(watched / NAME, header(), *map(point, range(5000)))
    os.utime(watched / NAME, (1, 1))
    vitals = Pod(settings_with()).flush().vitals
    assert (vitals.step, vitals.health, vitals.first_step, len(vitals.curve)) == (4999, None, None, 32)


def test_with_no_storage_the_spool_is_freed_once_it_is_read(new_pod, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 100_000)
    pod, relay = new_pod(storage=None)
    for step in range(10):
        relay.record(0, lines([step]) + b"x" * 100_000 + b"\n")
    for _ in range(6):
        record = pod.flush()
    assert record.vitals.step == 9 and len(list(Path(pod.settings.console_dir).glob("main/console-*"))) == 2


@pytest.mark.parametrize("store_works", [True, False])
def test_the_curves_files_are_bounded_and_what_that_costs_is_counted(
    new_pod, tmp_path, monkeypatch, store_works
):
    monkeypatch.setattr(curve_files, "ROLL_BYTES", 1)
    monkeypatch.setattr(curve_files, "MOST_FILES", 2)
    monkeypatch.setattr("runtelemetry.agent.discovery.open_files.MOST_DELETED_BYTES", 0)
    if not store_works:
        write(tmp_path / "bucket", b"")
    pod, relay = new_pod()
    for step in range(30):
        relay.record(0, lines([step]))
        pod.flush(1.01 if step % 5 else 10)
        assert len(list(tmp_path.glob("state/**/*tfevents*"))) <= 3
    record = pod.finish()
    assert (
        (stored_steps(tmp_path) == list(range(30)) and all_whole(record)) if store_works else losses(record)
    )


def test_the_last_flush_reads_only_the_end_of_a_flood_and_says_so(new_pod, tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "LAST_FLUSH_BYTES", 100)
    pod, relay = new_pod()
    relay.record(0, lines(range(1000)))
    assert "have a gap" in pod.finish().notes[-1]
    assert stored_steps(tmp_path) == list(range(995, 1000))


def test_a_second_stage_that_makes_no_curve_is_noted(new_pod, tmp_path):
    pod, relay = new_pod()
    relay.record(0, lines(range(3)) + b"Stage 2\n" + lines(range(9)))
    assert "step count began again" in pod.finish().notes[-1]
    assert stored_steps(tmp_path) == [0, 1, 2]
