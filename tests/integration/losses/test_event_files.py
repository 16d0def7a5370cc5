import shutil
import tracemalloc
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from runtelemetry.agent.sources.records import frame
from testkit.event_files import NAME, TensorBoard, header, point, write
from testkit.pod import all_whole, losses


def at(seconds, step, tag="loss", **value):
    value = value or {"simple_value": step}
    return frame(
        Event(wall_time=seconds, step=step, summary={"value": [{"tag": tag, **value}]}).SerializeToString()
    )


@pytest.mark.parametrize("restart", [False, True])
def test_a_worker_that_lags_is_not_taken_for_a_copy_of_its_sibling(new_pod, logs, bucket, restart):
    def worker(number, steps):
        return [record for step in steps for record in (point(step, f"loss/{number}"), point(step, "lr"))]

    pod = new_pod()
    write(logs / "tfevents.worker0.pb", *worker(0, range(50)))
    write(logs / "tfevents.worker1.pb", *worker(1, range(20)))
    pod.flush()
    write(logs / "tfevents.worker1.pb", *worker(1, range(20, 50)))
    assert all_whole((new_pod("replacement") if restart else pod).finish())
    assert sum(len(data) for data in bucket.files().values()) == sum(
        path.stat().st_size for path in logs.iterdir()
    )


@pytest.mark.parametrize(
    "endings",
    [("1700000000.25.h", "1700000000.5.h"), ("1.70000000025e9.h", "1.7000000005e9.h"), ("0fa", "10", "9")],
)
def test_waiting_files_are_merged_as_tensorboard_reads_them(new_pod, logs, bucket, endings):
    for number, ending in enumerate(endings):
        write(logs / f"events.out.tfevents.{ending}", *map(point, range(number * 10, number * 10 + 10)))
    new_pod().finish()
    assert bucket.steps() == TensorBoard(str(logs)).steps() == list(range(10 * len(endings)))


def test_events_below_checkpoints_arrive_and_the_weights_do_not(new_pod, logs, bucket):
    write(logs / "checkpoints/exp1/tensorboard" / NAME, header(), point(1))
    write(logs / "checkpoints/exp1/weights", b"weights")
    assert all_whole(new_pod().finish())
    assert (bucket.steps(run="checkpoints/exp1/tensorboard"), len(bucket.files())) == ([1], 1)


@pytest.mark.parametrize("fate", [shutil.rmtree, lambda folder: folder.rename(folder.parent.parent / "away")])
def test_what_is_written_just_before_a_folder_goes_still_arrives(new_pod, logs, bucket, fate):
    pod = new_pod()
    write(logs / "run" / NAME, header(), *map(point, range(100)))
    pod.flush()
    write(logs / "run" / NAME, *map(point, range(100, 1000)))
    fate(logs / "run")
    assert all_whole(pod.finish())
    assert bucket.steps(run="run") == list(range(1000))


@pytest.mark.parametrize("while_down", [False, True], ids=["seen by the agent", "while no agent runs"])
def test_a_loss_outlives_restarts(new_pod, logs, bucket, while_down):
    pod, bucket.down = new_pod(), True
    write(logs / NAME, header(), point(1))
    pod.flush()
    (logs / NAME).unlink()
    if not while_down:
        pod.flush()
    bucket.down = False
    for _ in range(2):
        pod.restart()
        assert losses(pod.finish()) == {"vanished": len(header() + point(1))}


def test_an_emptied_bucket_gets_what_is_still_on_disk_and_the_rest_is_counted(new_pod, logs, bucket):
    for name, data in {NAME: point(1), f"old/{NAME}": point(2), "a.bin": b"a", "old/b.bin": b"bb"}.items():
        write(logs / name, data)
    pod = new_pod()
    pod.finish()
    shutil.rmtree(logs / "old")
    bucket.empty()
    pod.restart()
    assert losses(pod.finish()) == {"erased": len(point(2)) + 2}
    assert list(bucket.files().values()) == [b"a", point(1)]


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_bucket_that_is_emptied_during_a_run_is_filled_again(new_pod, logs, bucket, goes_on):
    pod = new_pod(steps=10)
    write(logs / NAME, header(), *map(point, range(15)))
    write(logs / "config.json", b"{}")
    write(logs / "train.log", b"one\n")
    pod.flush(), pod.flush()
    bucket.empty()
    if goes_on:
        write(logs / NAME, *map(point, range(15, 25)))
        write(logs / "train.log", b"two\n")
        pod.flush()
    assert all_whole(pod.finish())
    assert bucket.steps() == ([0, 10, 20, 24] if goes_on else [0, 10, 14])
    assert (bucket.files()["config.json"], bucket.files()["train.log"]) == (
        b"{}",
        (logs / "train.log").read_bytes(),
    )


def test_one_object_that_is_deleted_is_sent_again(new_pod, logs, bucket):
    for name in "abc":
        write(logs / f"{name}.bin", b"x")
    pod = new_pod()
    pod.finish()
    (bucket.folder / "b.bin").unlink()
    pod.restart()
    assert all_whole(pod.finish()) and list(bucket.files()) == ["a.bin", "b.bin", "c.bin"]


def test_a_sibling_in_a_deleted_files_inode_does_not_hide_its_loss(new_pod, logs, bucket):
    pod, bucket.down = new_pod(), True
    first, second = logs / "tfevents.worker0.pb", logs / "tfevents.worker1.pb"
    write(first, header(), *map(point, range(20)))
    pod.flush()
    pod.kill()
    first.rename(second)  # This stands in for a file system that gives the inode out again.
    second.write_bytes(header() + b"".join(map(point, [*range(10), *range(100, 120)])))
    bucket.down = False
    pod.restart()
    assert [each.reason for each in pod.finish().sinks["events"].dropped] == ["vanished"]
    assert bucket.steps() == [*range(10), *range(100, 120)]


def test_thinning_holds_the_positions_of_large_points_and_not_their_records(new_pod, logs, bucket):
    tags, histogram = (
        [f"weights/{number}" for number in range(1000)],
        {"sum": 1, "bucket": [1.0] * 537, "bucket_limit": range(537)},
    )
    pod = new_pod(steps=100)
    pod.flush()
    write(logs / NAME, *(at(1, step, tag, histo=histogram) for step in range(3) for tag in tags))
    tracemalloc.start()
    pod.flush()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (
        held < 2**20 and sum(path.stat().st_size for path in Path(pod.settings.state_dir).iterdir()) < 2**18
    )
    (logs / NAME).rename(logs / f"{NAME}.renamed")
    pod.restart()
    assert all_whole(pod.finish())
    assert bucket.steps(tags[0]) == bucket.steps(tags[-1]) == [0, 2]


def test_a_held_point_whose_file_is_gone_is_counted(new_pod, logs):
    pod = new_pod(steps=100)
    write(logs / NAME, point(0, bulk=1000), point(1, bulk=1000))
    pod.flush()
    (logs / NAME).unlink()
    assert losses(pod.finish()) == {"vanished": len(point(1, bulk=1000))}


def test_thinning_brings_back_no_point_that_a_resume_has_purged(new_pod, logs, bucket):
    def start(step):
        return frame(
            Event(wall_time=1, step=step, session_log={"status": SessionLog.START}).SerializeToString()
        )

    write(
        logs / NAME, header(), start(0), *(point(step, tag) for step in range(151) for tag in ("loss", "val"))
    )
    write(logs / f"{NAME}.2", header(200), start(100), *map(point, range(100, 131)))
    new_pod(steps=20).finish()
    assert (bucket.steps(), bucket.steps("val")) == ([0, 20, 40, 60, 80, 100, 120, 130], [0, 20, 40, 60, 80])


@pytest.mark.parametrize("run", ["", "validation"])
def test_epochs_beside_steps_are_all_kept_and_the_last_step_is_the_highest(new_pod, logs, bucket, run):
    for epoch in range(30):
        write(logs / NAME, *(at(1000 + step, step) for step in range(epoch * 100, epoch * 100 + 100)))
        write(logs / run / NAME, at(1100 + epoch * 100, epoch, "accuracy"))
    (logs / NAME).write_bytes(header() + (logs / NAME).read_bytes())
    pod = new_pod(steps=100)
    assert pod.flush().sinks["events"].last_step == 2900
    assert pod.finish().sinks["events"].last_step == 2999
    assert (bucket.steps("accuracy", run), len(bucket.steps())) == (list(range(30)), 31)


@pytest.mark.parametrize("opened_at", [0, 0.5], ids=["the same header", "another header"])
def test_two_runs_with_one_name_and_one_file_name_each_arrive_once(new_pod, tmp_path, bucket, opened_at):
    pods = {
        tag: new_pod(tag, paths=(str(tmp_path / tag / "logs"),), state_dir=str(tmp_path / f"{tag}-state"))
        for tag in "ab"
    }
    for step in range(20):
        for tag, pod in pods.items():
            write(pod.folder / NAME, header(opened_at * (tag == "b")) * (step == 0), point(step, tag))
            pod.flush()
    assert all(all_whole(pod.finish()) for pod in pods.values())
    assert bucket.steps("a") == bucket.steps("b") == list(range(20))


def test_events_behind_a_link_count_as_not_delivered(new_pod, logs, tmp_path):
    write(tmp_path / "elsewhere" / NAME, point(1))
    (logs / "run").symlink_to(tmp_path / "elsewhere")
    assert list(losses(new_pod().finish())) == ["link"]


def test_state_follows_what_exists_with_a_file_for_each_flush(new_pod, logs, bucket):
    def stored_bytes():
        paths = [*Path(pod.settings.state_dir).iterdir(), *bucket.root.glob("_runtelemetry/offsets/*")]
        return sum(path.stat().st_size for path in paths)

    pod, sizes = new_pod(), []
    for number in range(900):
        write(logs / f"{NAME}.{number:04}", header(number), point(number))
        (logs / f"{NAME}.{number - 20:04}").unlink(missing_ok=True)
        if number % 10 == 9:
            pod.flush(100)
            sizes.append(stored_bytes())
    assert max(sizes[60:]) <= 1.2 * max(sizes[:30])
    assert all_whole(pod.finish()) and bucket.steps() == list(range(900))


def test_a_restart_over_unchanged_folders_takes_one_listing(new_pod, logs, bucket):
    for number in range(50):
        write(logs / str(number) / NAME, header(), point(1))
    pod = new_pod()
    pod.finish()
    bucket.calls.clear()
    pod.restart()
    assert all_whole(pod.finish())
    assert [call for call in bucket.calls if call != "upload"] == ["list"]
    assert len(bucket.calls) <= 5  # The record and the run's index are written at the start and at the end.
