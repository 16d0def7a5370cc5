import json
import logging.handlers
import shutil
import threading
from contextlib import suppress

import pytest

from runtelemetry.stores.folder import FolderStore
from testkit.event_files import write
from testkit.pod import all_whole, losses


def lines(start, stop):
    return b"".join(b"INFO step %04d is done\n" % number for number in range(start, stop))


def stored_lines(bucket):
    return sorted(line for data in bucket.files().values() for line in data.splitlines(keepends=True))


class Trainer:
    """It acts once a second of the pod's clock, also while the agent waits for a file to hold still."""

    def __init__(self, pod, act):
        self.pod, self._act, self._seconds, sleep = pod, act, 0, pod.clock.sleep
        self._began = pod.clock.now()

        def sleep_and_act(seconds, until=None):
            sleep(seconds)
            while self._began + self._seconds <= pod.clock.now():
                act(self._seconds)
                self._seconds += 1

        pod.clock.sleep = sleep_and_act

    def train(self, seconds):
        until = self.pod.clock.now() + seconds
        while self.pod.clock.now() < until:
            self.pod.flush(1)
        return self._seconds


@pytest.fixture(params=["private", "shared"])
def pod(request, new_pod, logs):
    shared = {"shared_paths": (str(logs),), "world_size": 2} if request.param == "shared" else {}
    return new_pod(**shared)


def test_a_file_that_is_rewritten_each_second_is_in_the_bucket_within_a_minute(pod, logs, bucket):
    trainer = Trainer(
        pod, lambda second: (logs / "metrics.json").write_text(json.dumps({"step": second}, indent=1))
    )
    for _ in range(5):
        now = trainer.train(60)
        assert now - json.loads(bucket.files()["metrics.json"])["step"] <= 60
    assert pod.record().sinks["artifacts"].sent_items <= 15
    assert all_whole(pod.finish()) and bucket.files() == {
        "metrics.json": (logs / "metrics.json").read_bytes()
    }


def test_a_file_that_is_rewritten_in_two_halves_is_never_stored_torn(pod, logs, bucket):
    def act(second):
        with (logs / "state.dat").open("ab" if second % 2 else "wb") as file:
            file.write(b"%06d" % (second // 2))

    trainer = Trainer(pod, act)
    trainer.train(55)
    for _ in range(200):
        trainer.train(1)
        stored = bucket.files()["state.dat"]
        assert stored[:6] == stored[6:]


@pytest.mark.parametrize(
    ("name", "piece"),
    [("wandb/offline-run/run-a1.wandb", b"\0\1record" * 100), ("mlruns/0/a1/metrics/loss", b"17 0.5 3\n")],
)
def test_a_file_that_grows_steadily_is_in_the_bucket_within_a_minute_and_sent_once(
    pod, logs, bucket, name, piece
):
    trainer = Trainer(pod, lambda _: write(logs / name, piece))
    for _ in range(5):
        now = trainer.train(60)
        pieces, torn = divmod(len(bucket.files()[name]), len(piece))
        assert now - pieces <= 60 and not torn
    record = pod.finish()
    assert all_whole(record) and bucket.files() == {name: (logs / name).read_bytes()}
    assert record.sinks["artifacts"].sent_bytes <= 1.3 * (logs / name).stat().st_size


def test_a_trace_that_is_slowly_written_never_looks_finished(pod, logs, bucket):
    Trainer(pod, lambda _: write(logs / "trace.json.gz", b"\0more")).train(200)
    assert bucket.files() == {}


def test_a_growing_log_is_up_to_date_at_each_flush(pod, logs, bucket):
    for number in range(5):
        write(logs / "train.log", lines(number, number + 1))
        pod.flush()
        assert bucket.files() == {"train.log": lines(0, number + 1)}


@pytest.mark.parametrize("backups", [1, 3])
@pytest.mark.parametrize("lines_between_flushes", [7, 45])
def test_rotation_destroys_and_repeats_no_line(pod, logs, bucket, backups, lines_between_flushes):
    handler = logging.handlers.RotatingFileHandler(logs / "train.log", maxBytes=1200, backupCount=backups)
    for number in range(360):
        handler.emit(logging.makeLogRecord({"msg": lines(number, number + 1).decode().strip()}))
        if number % lines_between_flushes == 0:
            pod.flush()
    handler.close()
    assert all_whole(pod.finish())
    assert b"".join(stored_lines(bucket)) == lines(0, 360)
    assert bucket.files()["train.log"] == (logs / "train.log").read_bytes()


@pytest.mark.parametrize("second", [lines(500, 503), lines(500, 600)], ids=["shorter", "longer"])
@pytest.mark.parametrize("forgetful", [False, True])
def test_a_retry_that_opens_its_log_anew_keeps_the_first_attempts_lines(pod, logs, bucket, second, forgetful):
    write(logs / "train.log", lines(0, 10))
    pod.flush()
    if forgetful:
        shutil.rmtree(pod.settings.state_dir)
        pod.restart()
    (logs / "train.log").write_bytes(second)
    assert all_whole(pod.finish())
    assert list(bucket.files().values()) == [second, lines(0, 10)]


@pytest.mark.parametrize("name", ["workerlog.0", "log.rank0", "log", "worker.log.INFO", "train.o4711"])
def test_a_log_by_any_usual_name_keeps_its_lines_when_it_is_opened_anew(pod, logs, bucket, name):
    for content in (b"first\n", b"the second\n"):
        (logs / name).write_bytes(content)
        for _ in range(3):
            pod.flush()
    assert sorted(bucket.files().values()) == [b"first\n", b"the second\n"]


def test_a_log_that_one_rank_has_stored_whole_is_not_stored_by_the_next(new_pod, logs, bucket):
    (logs / "train.log").write_bytes(b"line\n")
    for rank in (1, 0):
        assert all_whole(new_pod(f"pod-{rank}", rank=rank, world_size=2, shared_paths=(str(logs),)).finish())
    assert [path.parent.name for path in bucket.root.rglob("train*.log")] == ["rank-1"]


def test_a_rotated_log_stays_with_the_rank_that_sent_it(new_pod, logs, bucket):
    pods = [new_pod(f"pod-{rank}", rank=rank, world_size=2, shared_paths=(str(logs),)) for rank in range(2)]
    for start in (0, 5):
        write(logs / "train.log", lines(start, start + 5))
        for pod in pods:
            pod.flush()
        (logs / "train.log").rename(logs / f"train.log.{start}")
    pods[0].flush()
    assert all(all_whole(pod.finish()) for pod in reversed(pods))
    assert not list(bucket.root.glob("rank-1/train*"))
    assert set(stored_lines(bucket)) == set(lines(0, 10).splitlines(keepends=True))


@pytest.mark.parametrize("deleted", [False, True])
def test_a_rotated_log_is_sent_again_only_if_its_object_is_gone(new_pod, logs, bucket, deleted):
    pod = new_pod()
    write(logs / "train.log", lines(0, 10))
    pod.flush()
    (logs / "train.log").rename(logs / "train.log.1")
    write(logs / "train.log", lines(10, 12))
    pod.flush()
    (kept,) = bucket.folder.glob("train~*.log")
    if deleted:
        kept.unlink()
    pod.restart()
    assert all_whole(pod.finish())
    assert stored_lines(bucket) == lines(0, 12).splitlines(keepends=True)


def test_an_exclusion_may_be_a_whole_path(new_pod, logs, bucket):
    for name in ("weights/model.dat", "eval/weights/scores.dat"):
        write(logs / name, b"data")
    new_pod(exclude=(f"{logs}/weights", f"{logs}/")).finish()
    assert list(bucket.files()) == ["eval/weights/scores.dat"]


def test_a_kill_between_a_files_content_and_its_metadata_destroys_no_line(pod, logs, bucket, monkeypatch):
    def die(store, key):
        if (bucket.root / key).read_bytes() == b"second\n":
            raise SystemExit

    (logs / "train.log").write_bytes(b"first\n")
    pod.flush()
    (logs / "train.log").write_bytes(b"second\n")
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "_promote_label", die)
        patch.setattr(threading, "excepthook", lambda _: None)
        with suppress(SystemExit):
            pod.flush()
    pod.restart()
    (logs / "train.log").write_bytes(b"the third\n")
    pod.finish()
    assert sorted(bucket.files().values()) == [b"first\n", b"second\n", b"the third\n"]


def test_lines_that_are_written_over_during_an_outage_are_counted(new_pod, logs, bucket):
    pod = new_pod()
    write(logs / "train.log", lines(0, 10))
    pod.flush()
    bucket.down = True
    write(logs / "train.log", lines(10, 15))
    pod.flush()
    (logs / "train.log").write_bytes(lines(100, 200))
    bucket.down = False
    assert losses(pod.finish()) == {"truncated": len(lines(10, 15))}


def test_a_log_that_is_given_another_name_appears_under_it(pod, logs, bucket):
    write(logs / "draft.log", lines(0, 3))
    pod.flush()
    (logs / "draft.log").rename(logs / "final.log")
    assert all_whole(pod.finish()) and bucket.files()["final.log"] == lines(0, 3)


def test_an_upload_lets_go_of_a_file_that_the_trainer_deletes(new_pod, logs, bucket, monkeypatch):
    pod = new_pod()
    write(logs / "state.bin", bytes(20 * 2**20))
    pod.flush()
    context, looks = pod.agent.contexts["artifacts"], []

    def delete_at_the_third_look():
        looks.append(1)
        if len(looks) == 3:
            (logs / "state.bin").unlink()

    monkeypatch.setattr(context.ledger, "progressed", delete_at_the_third_look)
    pod.flush()
    assert len(looks) == 3 and bucket.files() == {}


def test_claims_do_not_pile_up_on_a_shared_volume(new_pod, logs, bucket):
    pods = [new_pod(f"pod-{rank}", rank=rank, world_size=2, shared_paths=(str(logs),)) for rank in range(2)]
    for version in range(10):
        (logs / "summary.bin").write_bytes(b"x" * (version + 1))
        for pod in pods * 4:
            pod.flush()
    assert bucket.files() == {"summary.bin": b"x" * 10}
    assert len(list(bucket.root.glob("_runtelemetry/claims/*"))) == 1
    (logs / "summary.bin").unlink()
    pods[0].flush()
    assert list(bucket.root.glob("_runtelemetry/claims/*"))  # The other pod may not have asked yet.
    pods[0].flush(120)
    assert not list(bucket.root.glob("_runtelemetry/claims/*"))
