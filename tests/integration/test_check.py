"""`runtelemetry check`, and the same probes at a pod's start."""

import json
import os
import re

import pytest
from grpc import StatusCode
from typer.testing import CliRunner

from runtelemetry.cli.app import app
from runtelemetry.contract import names
from runtelemetry.contract.settings import CloudLogging, Identity, Settings, Vertex
from testkit.buckets import limited_credentials, versioned_bucket
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.fakes.gcs import running_gcs
from testkit.fakes.vertex import PROJECT, REGION, FakeVertex
from testkit.pod import Pod, all_whole

ALL_OK = dict.fromkeys(("write", "read", "list", "append", "clean up"), "ok")


@pytest.fixture
def check(tmp_path):
    """Gives the exit code, the verdict of each step, and the output."""

    def run(**spec):
        resource = {
            "apiVersion": "runtelemetry.dev/v1alpha1",
            "kind": "RunTelemetry",
            "metadata": {"name": "a"},
        }
        (tmp_path / "rt.yaml").write_text(json.dumps(resource | {"spec": spec}))
        result = CliRunner().invoke(app, ["check", "-f", str(tmp_path / "rt.yaml")], catch_exceptions=False)
        verdicts = re.findall(r"^\w+ +(.+?) +(ok|limited|FAILED)\b", result.output, re.MULTILINE)
        return result.exit_code, dict(verdicts), result.output

    return run


@pytest.fixture
def google(monkeypatch):
    with FakeVertex() as vertex, FakeCloudLogging() as logging:
        monkeypatch.setenv(names.VERTEX_ENDPOINT_VARIABLE, vertex.endpoint)
        monkeypatch.setenv(names.LOGGING_ENDPOINT_VARIABLE, logging.endpoint)
        yield vertex, logging


@pytest.mark.parametrize("versioned", [False, True])
def test_s3_works_and_nothing_is_left(check, minio, versioned):
    bucket = versioned_bucket(minio) if versioned else minio.new_bucket()
    assert check(storage={"url": f"s3://{bucket}/runs", "endpoint": minio.endpoint})[:2] == (0, ALL_OK)
    assert not {"Versions", "DeleteMarkers"} & minio.client.list_object_versions(Bucket=bucket).keys()
    uploads = minio.client.list_multipart_uploads(Bucket=bucket).get("Uploads", ())
    assert not [each for each in uploads if "/check-" in each["Key"]]  # MinIO lists other buckets' too.


def test_gcs_and_a_folder_work_and_nothing_is_left(check, tmp_path):
    assert check(storage={"url": f"file://{tmp_path}/new/bucket"})[:2] == (0, ALL_OK)
    assert [each.name for each in tmp_path.iterdir()] == ["rt.yaml"]
    with running_gcs(seconds_between_writes=0) as gcs:
        name = gcs.new_bucket()
        assert check(storage={"url": f"gs://{name}", "endpoint": gcs.endpoint})[:2] == (0, ALL_OK)
    assert not gcs.buckets[name].objects


@pytest.mark.parametrize(
    ("denied", "step", "verdict", "leaves"),
    [
        ("s3:PutObject", "write", "FAILED", False),
        ("s3:GetObject", "read", "limited", False),
        ("s3:ListBucket", "list", "limited", False),
        ("s3:DeleteObject", "clean up", "limited", True),
    ],
)
def test_a_missing_right_is_named(check, minio, bucket, monkeypatch, denied, step, verdict, leaves):
    for name, value in limited_credentials(minio, ["s3:*"], [denied]).items():
        monkeypatch.setenv(name, value)
    code, verdicts, output = check(storage={"url": f"s3://{bucket}", "endpoint": minio.endpoint})
    assert (code, verdicts[step], bool(minio.sizes(bucket))) == (verdict == "FAILED", verdict, leaves)
    assert f"Grant {denied}" in output


def test_no_credentials_and_no_destination(check, minio, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    code, _, output = check(storage={"url": "s3://bucket", "endpoint": minio.endpoint})
    assert (code, "AWS_ACCESS_KEY_ID" in output) == (1, True)
    assert check()[0] == 2


def test_google_works_or_names_the_role_and_nothing_is_left(check, google):
    vertex, logging = google
    spec = {"vertex": {"project": PROJECT}, "cloudLogging": {"project": PROJECT}}
    assert check(**spec)[:2] == (0, {"list instances": "ok", "write, as a dry run": "ok"})
    spec["vertex"]["tensorboard"] = "123"
    assert "vertex.tensorboard" in check(**spec)[2]
    spec["vertex"]["tensorboard"] = vertex.add_instance()
    assert list(check(**spec)[1].values()) == ["ok"] * 4
    assert (vertex._all("experiments"), logging.entries()) == ([], [])
    vertex.refuse["CreateTensorboardExperiment"] = logging.refuse_with = StatusCode.PERMISSION_DENIED
    code, _, output = check(**spec)
    assert (code, "roles/aiplatform.user" in output, "roles/logging.logWriter" in output) == (1, True, True)


def idle_pod(folder, rank):
    (folder / "volume").mkdir()
    return Pod(
        Settings(
            Identity("team", "run", rank, 8),
            (str(folder / "volume"),),
            vertex=Vertex(PROJECT, REGION, "run"),
            cloud_logging=CloudLogging(PROJECT),
            state_dir=str(folder / "state"),
        )
    )


def test_rank_0_reports_missing_rights_at_its_start_and_is_silent_once_it_has_them(google, tmp_path):
    vertex, logging = google
    vertex.refuse["*"] = logging.refuse_with = StatusCode.PERMISSION_DENIED
    pod = idle_pod(tmp_path, 0)
    sinks = pod.flush(0).sinks
    assert "roles/aiplatform.user" in sinks["vertex"].last_error
    assert "roles/logging.logWriter" in sinks["cloudLogging"].last_error
    vertex.refuse, logging.refuse_with = {}, None
    for _ in range(10):
        assert {sink.state for sink in pod.flush().sinks.values()} == {"waiting"}
    assert (vertex.calls.total(), logging.writes, logging.entries()) == (2, 2, [])


def test_missing_credentials_are_reported_and_do_not_fail_a_run_that_wrote_nothing(tmp_path, monkeypatch):
    for name in (names.VERTEX_ENDPOINT_VARIABLE, names.LOGGING_ENDPOINT_VARIABLE):
        monkeypatch.setenv(name, os.environ[name].replace("http://", "https://"))
    pod = idle_pod(tmp_path, 0)
    assert all("no Google credentials" in sink.last_error for sink in pod.flush(0).sinks.values())
    assert all_whole(pod.finish())


def test_other_ranks_spend_no_quota(google, tmp_path):
    idle_pod(tmp_path, 1).flush()
    assert (google[0].calls.total(), google[1].writes) == (0, 0)
