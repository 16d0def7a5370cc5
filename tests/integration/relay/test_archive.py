"""From the relay's spool into a store: a folder, and MinIO."""

import random
import shutil

import pytest

from runtelemetry.agent.pipeline.context import Limits
from runtelemetry.contract.settings import Console, Identity, Settings, Storage
from runtelemetry.errors import DeniedError, ServiceError
from runtelemetry.reading.console import Archive
from runtelemetry.relay import spool
from runtelemetry.relay.spool import Recorder
from runtelemetry.stores import layout, open_store
from runtelemetry.stores.folder import FolderStore
from testkit.pod import SinkPod


class Pod(SinkPod):
    def __init__(self, folder, url=None, endpoint="", uid="uid-1", path="{run_name}", limits=None):
        home = folder / uid
        storage = Storage(url or f"file://{folder}/bucket", path, endpoint)
        settings = Settings(
            Identity("team", "run", pod="pod", pod_uid=uid),
            paths=(),
            storage=storage,
            console=Console(),
            state_dir=str(home / "state"),
            console_dir=str(home / "console"),
        )
        super().__init__(settings, "console", limits=limits)
        self.folder = home
        self.store = open_store(storage.url, endpoint)
        self.archive = layout.console_folder(storage, self.settings.identity)
        self.relay = self.relay_of("trainer")

    def relay_of(self, container):
        return Recorder(f"{self.settings.console_dir}/{container}", find_checkpoints=False)

    def print(self, data):
        self.relay.record(0, data)
        return data

    def finish(self):
        self.relay.finish(0, 0)
        return super().finish()

    def pieces(self):
        return [self.store.get(piece.key) for piece in self.store.list(f"{self.archive}/trainer/")]

    def spooled_bytes(self):
        return sum(path.stat().st_size for path in self.folder.glob("console/trainer/console-*"))


@pytest.fixture
def small_spool(monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 1000)
    monkeypatch.setattr(spool, "MAX_SEGMENTS", 4)
    monkeypatch.setattr("runtelemetry.agent.vitals.curves.TAIL_BYTES", 0)


def denied(*_):
    raise DeniedError("write-only")


def shown(store, folder):
    archive = Archive(store, list(store.list(f"{folder}/")))
    return archive.tail(0, archive.size, 20)


def lines(start, stop):
    return b"".join(b"line %04d\n" % number for number in range(start, stop))


def test_many_flushes_make_one_object_in_s3_and_each_byte_is_sent_once(tmp_path, minio, bucket):
    pod = Pod(tmp_path, f"s3://{bucket}/prefix", minio.endpoint)
    printed = b""
    for number in range(20):
        printed += pod.print(lines(number * 500, number * 500 + 500))
        pod.flush()
        if number == 10:
            pod.restart()
    record = pod.finish()
    assert pod.pieces() == [printed]
    assert (record.whole, record.sent_bytes) == (True, len(printed))
    assert shown(open_store(record.location, minio.endpoint), "trainer")[-1] == "line 9999"


def test_nothing_is_written_above_the_namespaces_folder(tmp_path, minio, bucket):
    pod = Pod(tmp_path, f"s3://{bucket}", minio.endpoint, path="{namespace}/{run_name}")
    for number in range(3):
        pod.print(lines(number, number + 1))
        pod.flush()
    assert {key.partition("/")[0] for key in minio.sizes(bucket)} == {"team"}


def test_the_spool_is_freed_and_pieces_roll(tmp_path, small_spool):
    pod = Pod(tmp_path, limits=Limits(max_object_bytes=5000))
    for number in range(0, 2000, 100):
        pod.print(lines(number, number + 100))
        pod.flush()
        assert pod.spooled_bytes() <= 2000  # The vital signs may not have read the last segment yet.
    assert pod.pieces() == [lines(number, number + 500) for number in range(0, 2000, 500)]


def test_in_an_outage_the_spool_stays_bounded_keeps_the_newest_and_counts_the_rest(tmp_path, small_spool):
    pod = Pod(tmp_path)
    pod.print(lines(0, 100))
    pod.flush()
    for number in range(100, 2000, 100):
        pod.print(lines(number, number + 100))
        assert pod.spooled_bytes() <= 4000
    record = pod.finish()
    marker = b"\n[runtelemetry] 15000 bytes of the console are missing here\n"
    assert pod.pieces() == [lines(0, 100) + marker + lines(1600, 2000)]
    assert [(each.reason, each.bytes) for each in record.dropped] == [("spoolFull", 15000)]
    assert (record.delivered_bytes, record.pending_bytes) == (5000, 0)


def test_what_a_full_disk_refused_at_the_very_end_is_counted(tmp_path, small_spool):
    pod = Pod(tmp_path)
    pod.print(lines(0, 100))
    (pod.folder / "console/trainer" / spool.files.segment_name(1000)).symlink_to("/dev/full")
    pod.print(lines(100, 150))
    (pod.folder / "console/trainer" / spool.files.segment_name(1000)).unlink()
    assert [each.bytes for each in pod.finish().dropped] == [500]


@pytest.mark.parametrize("write_only", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_lost_requests_lost_replies_and_restarts_neither_lose_nor_repeat(
    tmp_path, monkeypatch, seed, write_only
):
    generator = random.Random(seed)

    def unreliable(call):
        def attempt(*arguments, **options):
            draw = generator.random()
            result = call(*arguments, **options) if draw > 0.25 else None
            if draw < 0.5:
                raise ServiceError("timed out")
            return result

        return attempt

    pod = Pod(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "upload", unreliable(FolderStore.upload))
        patch.setattr(FolderStore, "append", denied if write_only else unreliable(FolderStore.append))
        if write_only:
            patch.setattr(FolderStore, "head", denied)
        for number in range(0, 400, 10):
            pod.print(lines(number, number + 10))
            record = pod.flush(100)
            assert record.whole or record.pending_bytes
            if generator.random() < 0.3:
                pod.restart()
    assert pod.finish().whole
    assert b"".join(pod.pieces()) == lines(0, 400)


def test_where_overwritten_objects_are_kept_the_archive_rolls_early(tmp_path, monkeypatch):
    monkeypatch.setattr(FolderStore, "keeps_overwritten", lambda _: True)
    pod = Pod(tmp_path)
    printed = b""
    for minute in range(200):
        printed += pod.print(lines(minute, minute + 1))
        assert pod.flush().whole
    assert len(pod.pieces()) == 4
    assert b"".join(pod.pieces()) == printed


def test_containers_and_attempts_do_not_overwrite_each_other(tmp_path):
    first, second = Pod(tmp_path), Pod(tmp_path, uid="uid-2")
    first.print(b"first\n")
    first.relay_of("evaluator").record(1, b"\x1b[31m 1%\r 99%\r\n\xff\x07done\n")
    second.print(b"second")
    first.finish()
    second.finish()
    assert shown(first.store, f"{first.archive}/evaluator") == [" 99%", "\ufffddone"]
    assert shown(first.store, f"{first.archive}/trainer") == ["first"]
    assert shown(second.store, f"{second.archive}/trainer") == ["second"]


@pytest.mark.parametrize("write_only", [False, True])
def test_a_later_run_with_the_same_folder_and_no_state_adds_to_the_archive(tmp_path, monkeypatch, write_only):
    if write_only:
        monkeypatch.setattr(FolderStore, "head", denied)
    for printed in (b"first\n", b"again\n"):
        pod = Pod(tmp_path)
        pod.print(printed)
        pod.finish()
        shutil.rmtree(pod.folder)
    assert b"".join(pod.pieces()) == b"first\nagain\n"


def test_one_stream_never_breaks_into_a_line_of_the_other(tmp_path):
    pod = Pod(tmp_path)
    for stream, chunk in [(0, b"out "), (1, b"err\n"), (0, b"line\n")]:
        pod.relay.record(stream, chunk)
    pod.finish()
    assert pod.pieces() == [b"err\nout line\n"]


def test_a_link_in_the_spool_is_not_followed(tmp_path):
    pod = Pod(tmp_path)
    (tmp_path / "token").write_text("secret")
    (pod.folder / "console/trainer" / spool.files.segment_name(0)).symlink_to(tmp_path / "token")
    assert "symbolic link" in pod.flush().last_error
    assert pod.pieces() == []


def test_a_silent_trainer_has_no_archive(tmp_path):
    pod = Pod(tmp_path)
    assert (pod.finish().state, pod.pieces()) == ("waiting", [])
