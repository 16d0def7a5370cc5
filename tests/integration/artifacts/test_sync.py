"""The whole command, with the credentials and the reader that users have."""

import json
import os
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboardX import SummaryWriter

from testkit.buckets import limited_credentials

FOLDER = "default/r1/rank-0"


@pytest.fixture
def watched(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def sync(tmp_path, watched):
    def run(storage, **variables):
        head = {"apiVersion": "runtelemetry.dev/v1alpha1", "kind": "RunTelemetry", "metadata": {"name": "t"}}
        (tmp_path / "rt.json").write_text(json.dumps(head | {"spec": {"storage": storage}}))
        command = ["runtelemetry", "sync", "-f", tmp_path / "rt.json", "--name", "r1", watched]
        environment = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")} | variables
        done = subprocess.run(
            [sys.executable, "-m", *command], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_what_is_left_out_is_named_and_no_artifact_hides_the_events(sync, watched, tmp_path):
    (tmp_path / "private").write_text("not telemetry")
    (watched / "link").symlink_to(tmp_path / "private")
    (watched / "model.ckpt").write_text("weights")
    (watched / "zz.tfevents.md5").write_text("a checksum")
    with SummaryWriter(str(watched)) as writer:
        writer.add_scalar("loss", 1, 1)
    summary = sync({"url": f"file://{tmp_path}/bucket"})
    stored = tmp_path / "bucket" / FOLDER
    reader = EventAccumulator(str(stored)).Reload()
    with SummaryWriter(str(watched), filename_suffix=".2") as writer:
        writer.add_scalar("loss", 0.5, 2)
    sync({"url": f"file://{tmp_path}/bucket"})

    assert [point.step for point in reader.Reload().Scalars("loss")] == [1, 2]
    assert [path.name for path in stored.glob("[!_e]*")] == ["zz.tf-events.md5"]
    assert "model.ckpt" in summary and ": link" in summary


def test_write_only_credentials_on_s3(sync, watched, minio, bucket):
    storage = {"url": f"s3://{bucket}", "endpoint": minio.endpoint}
    credentials = limited_credentials(minio, ["s3:PutObject"])
    minio.client.put_object(Bucket=bucket, Key=f"{FOLDER}/trace.bin", Body=b"another pod's")
    (watched / "trace.bin").write_bytes(bytes(33 * 2**20))
    (watched / "train.log").write_bytes(b"one\n")
    sync(storage, **credentials)
    (watched / "train.log").write_bytes(b"one\ntwo\n")
    sync(storage, **credentials)

    assert minio.read(bucket, f"{FOLDER}/train.log") == b"one\ntwo\n"
    assert list(minio.sizes(bucket, f"{FOLDER}/trace").values()) == [len(b"another pod's"), 33 * 2**20]


def test_create_only_credentials_on_gcs(sync, watched, gcs):
    bucket = gcs.new_bucket(permissions={"objects.create"})
    for content in (b"one\n", b"one\ntwo\n"):
        (watched / "train.log").write_bytes(content)
        sync({"url": f"gs://{bucket}"}, STORAGE_EMULATOR_HOST=gcs.endpoint)

    objects = gcs.buckets[bucket].objects
    assert [objects[key].data for key in objects if key.endswith(".log")] == [b"one\n", b"one\ntwo\n"]
