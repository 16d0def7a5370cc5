"""What the event sink promises, on every store."""

import errno
import shutil
import tempfile

import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from runtelemetry.agent.pipeline.context import Limits
from runtelemetry.agent.sources.records import parse
from testkit.buckets import FOLDER, pod_settings
from testkit.event_files import NAME, TensorBoard, header, point, write
from testkit.pod import Pod


@pytest.fixture
def shown(tmp_path):
    """The steps that a fresh TensorBoard shows of some objects."""

    def steps(objects):
        folder = tempfile.mkdtemp(dir=tmp_path)
        for number, data in enumerate(objects):
            write(tmp_path / folder / f"{NAME}.{number:04}", data)
        return TensorBoard(folder).steps()

    return steps


def staged(place):
    return [each.key for each in place.store.list() if "/stage/" in each.key]


def test_a_file_becomes_one_identical_object(place):
    pod, file = place.pod(), place.volume / NAME
    write(file, header())
    for step in range(6):
        write(file, point(step, bulk=3000))
        pod.flush()
        assert place.objects() == [file.read_bytes()]
    record = pod.finish()
    assert record.whole
    assert (record.state, record.last_step, record.sent_items) == ("ok", 5, 7)
    assert (record.sent_bytes, record.location) == (file.stat().st_size, f"{place.url}/{FOLDER}")
    assert staged(place) == []
    assert all(each.key.startswith("research/") for each in place.store.list())


def test_each_run_folder_has_its_own_stream(place):
    pod = place.pod()
    for step, name in enumerate(("train", "eval/deep", "tfevents-old", "caf\udce9")):
        write(place.volume / name / NAME, point(step))
    assert pod.finish().last_step == 3
    names = ("train", "eval/deep", "tf-events-old", "caf\\udce9")
    assert [place.objects(folder=f"{FOLDER}/{name}") for name in names] == [[point(n)] for n in range(4)]


def test_a_rolled_stream_is_still_the_file(place):
    pod, file = place.pod(limits=Limits(max_object_bytes=10_000)), place.volume / NAME
    for step in range(8):
        write(file, point(step, bulk=4500))
        pod.flush()
    pod.finish()
    assert len(place.objects()) == 3
    assert b"".join(place.objects()) == file.read_bytes()
    assert staged(place) == []


def test_a_backlog_goes_in_bounded_writes(place):
    pod, file = place.pod(limits=Limits(write_bytes=2**20)), place.volume / NAME
    write(file, *(point(step, bulk=100_000) for step in range(50)))
    assert pod.finish().whole
    assert max(map(len, place.objects())) < 2 * 2**20
    assert b"".join(place.objects()) == file.read_bytes()


def test_a_replacement_on_the_same_volume_sends_only_what_is_new(place, shown):
    """With a file for each flush, so that the offsets outgrow the metadata."""
    old = place.pod("old")
    for step in range(300):
        write(place.volume / f"events.out.tfevents.1700000000.host.1.{step:03}", header(step), point(step))
        if step % 30 == 0:
            old.flush()
    old.flush()
    write(place.volume / "events.out.tfevents.1700000000.host.1.007", point(300))
    record = place.pod("new").finish()
    assert record.sent_items == 1
    assert len(place.objects()) == 1
    assert shown(place.objects()) == list(range(301))
    assert 1 <= sum("/offsets/" in each.key for each in place.store.list()) <= 4


def test_a_restarted_pod_continues_the_curve_while_the_old_one_drains(place, shown):
    old, new = (place.pod(name, volume=place.folder / f"{name}-volume") for name in ("old", "new"))
    first, second = place.folder / "old-volume" / NAME, place.folder / "new-volume" / f"{NAME}1"
    write(first, header(), *map(point, range(140)))
    old.flush()
    write(second, header(1), *map(point, range(100, 110)))
    new.flush()
    write(first, *map(point, range(140, 151)))
    assert old.finish().whole
    write(second, *map(point, range(110, 201)))
    assert new.finish().whole
    assert len(place.objects()) == 1
    assert shown(place.objects()) == [*range(140), *range(100, 110), *range(140, 151), *range(110, 201)]


def test_a_new_file_under_an_old_name_is_sent_whole(place):
    write(place.volume / NAME, header(), point(1))
    place.pod("old").finish()
    shutil.rmtree(place.volume)
    write(place.volume / NAME, header(9), point(10), point(11))
    place.pod("new").finish()
    assert place.objects() == [header() + point(1) + header(9) + point(10) + point(11)]


def test_damage_is_counted_and_what_follows_arrives(place):
    pod = place.pod()
    write(place.volume / NAME, point(1), b"\xff" * 40, point(2), point(3)[:-5])
    pod.flush()
    assert place.objects() == [point(1)]
    record = pod.finish()
    assert place.objects() == [point(1) + point(2)]
    assert {each.reason: each.bytes for each in record.dropped} == {"damaged": 40, "torn": len(point(3)) - 5}


def test_log_interval_keeps_the_last_point_once_across_restarts(place, shown):
    pod, file = place.pod(steps=10), place.volume / NAME
    write(file, header())
    for steps in (range(15), range(15, 18), range(18, 26)):
        write(file, *map(point, steps))
        pod.flush()
        pod = place.pod(steps=10)
    assert pod.finish().last_step == 25
    assert place.pod(steps=10).finish().sent_items == 5
    assert place.pod("replacement", steps=10).finish().sent_items == 0
    assert shown(place.objects()) == [0, 10, 20, 25]


def test_thinned_points_are_counted(new_place):
    place = new_place("folder")
    write(place.volume / NAME, *map(point, range(26)))
    record = place.pod(steps=10).finish()
    assert (record.sent_items, [(each.reason, each.count) for each in record.skipped]) == (
        4,
        [("thinned", 22)],
    )
    assert record.whole


def test_a_full_disk_does_not_stop_delivery(new_place, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    place = new_place("folder")
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    pod, file = place.pod(), place.volume / NAME
    write(file, *(point(step, bulk=100_000) for step in range(40)))
    assert "No space" in pod.flush().last_error
    assert pod.finish().whole
    assert b"".join(place.objects()) == file.read_bytes()


def test_a_live_tensorboard_on_s3_follows_two_writers_across_a_roll(s3, minio, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    pod, board = s3.pod(limits=Limits(max_object_bytes=12_000)), TensorBoard(f"{s3.url}/{FOLDER}")
    for step in range(4):
        for tag in ("a", "b"):
            write(s3.volume / f"{NAME}.{tag}", header() * (step == 0), point(step, tag, bulk=2500))
            pod.flush()
        assert board.steps("a") == board.steps("b") == list(range(step + 1))
    assert [len(parse(data).payloads) for data in s3.objects()] == [7, 3]


def test_tensorboard_finds_a_runs_traces_and_nothing_of_ours(s3, minio, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    pod = Pod(pod_settings(s3.url, s3.endpoint, s3.volume, s3.folder / "state"))
    write(s3.volume / "train/plugins/profile/2025_01_01_00_00_00/host.xplane.pb", b"trace")
    write(s3.volume / "train" / f"{NAME}.profile-empty", header())
    for step in range(2):
        write(s3.volume / "train" / f"{NAME}.v2", point(step, bulk=5000))
        pod.flush()
    assert staged(s3)
    assets = EventMultiplexer().AddRunsFromDirectory(s3.url).PluginAssets("profile")
    assert assets == {f"{FOLDER}/train": ["2025_01_01_00_00_00"]}
