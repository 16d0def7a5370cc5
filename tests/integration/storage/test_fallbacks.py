"""Credentials and stores that do not allow an object to grow."""

import re

import pytest

from runtelemetry.errors import ConflictError
from testkit.buckets import limited_credentials
from testkit.event_files import NAME, point, write
from testkit.proxy import refusal

POINTS = [point(step, bulk=5000) for step in range(4)]


def flush_each(place, **options):
    """With a restart of the agent half way."""
    for half in (POINTS[:2], POINTS[2:]):
        pod = place.pod(**options)
        for record in half:
            write(place.volume / NAME, record)
            pod.flush()
    record = pod.finish()
    assert record.whole
    return " ".join(record.notes)


@pytest.mark.parametrize("extra", [[], ["s3:ListBucket"], ["s3:GetObject"]], ids=str)
def test_write_only_credentials_make_an_object_for_each_flush(s3, minio, monkeypatch, extra):
    with monkeypatch.context() as limited:
        for name, value in limited_credentials(minio, allow=["s3:PutObject", *extra]).items():
            limited.setenv(name, value)
        assert "can write but not list and read" in flush_each(s3)
    assert s3.objects() == POINTS


def test_the_documented_s3_rights_are_enough(s3, minio, monkeypatch):
    rights = ["PutObject", "GetObject", "ListBucket", "DeleteObject", "AbortMultipartUpload"]
    for name, value in limited_credentials(minio, allow=[f"s3:{right}" for right in rights]).items():
        monkeypatch.setenv(name, value)
    assert flush_each(s3) == ""
    assert s3.objects() == [b"".join(POINTS)]


@pytest.mark.parametrize(
    ("permissions", "note"),
    [
        ({"objects.create"}, "can write but not list and read"),
        ({"objects.create", "objects.get", "objects.list"}, "storage.objects.delete"),
    ],
)
def test_gcs_roles_that_cannot_overwrite(new_place, gcs, permissions, note):
    place = new_place("gcs-fake")
    (bucket,) = gcs.buckets.values()
    bucket.permissions = permissions
    assert note in flush_each(place)
    assert [bucket.objects[name].data for name in sorted(bucket.objects) if "tfevents" in name] == POINTS


def test_a_store_without_part_copy(s3, proxy, minio):
    refused = refusal(501, "NotImplemented")
    proxy.handle = lambda request: (
        refused if "x-amz-copy-source" in request.headers else proxy.forward(request)
    )
    assert "sent whole at each flush" in flush_each(s3, endpoint=proxy.endpoint)
    assert s3.objects() == [b"".join(POINTS)]
    assert s3.pod("replacement", endpoint=proxy.endpoint).finish().sent_items == 0


def test_a_store_without_conditional_writes(s3, proxy):
    def handle(request):
        conditional = request.method != "GET" and (
            "If-Match" in request.headers or "If-None-Match" in request.headers
        )
        return refusal(501, "NotImplemented") if conditional else proxy.forward(request)

    proxy.handle = handle
    assert "no conditional writes" in flush_each(s3, endpoint=proxy.endpoint)
    assert s3.objects() == [b"".join(POINTS)]
    s3.endpoint = proxy.endpoint
    with pytest.raises(ConflictError):
        s3.store.put(next(s3.store.list()).key, b"", create_only=True)


def test_credentials_that_start_late_are_not_taken_for_write_only(s3, proxy):
    pod = s3.pod(endpoint=proxy.endpoint)
    for handle, record in zip(
        [lambda _: refusal(403, "AccessDenied"), proxy.forward] * 2, POINTS, strict=True
    ):
        proxy.handle = handle
        write(s3.volume / NAME, record)
        pod.flush()
    assert pod.finish().notes == ()
    assert s3.objects() == [b"".join(POINTS)]


def test_credentials_are_looked_for_until_they_work(s3, minio, monkeypatch):
    keys, pod = s3.folder / "credentials", s3.pod()
    write(s3.volume / NAME, *POINTS)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))
    assert re.search("Unable to locate credentials.*credentialsSecret", pod.flush().last_error)
    keys.write_text("[default]\naws_access_key_id=revoked\naws_secret_access_key=revoked-secret\n")
    assert "InvalidAccessKeyId" in pod.flush().last_error
    keys.write_text(
        f"[default]\naws_access_key_id={minio.access_key}\naws_secret_access_key={minio.secret_key}\n"
    )
    pod.flush()
    assert pod.finish().notes == ()
    assert s3.objects() == [b"".join(POINTS)]
