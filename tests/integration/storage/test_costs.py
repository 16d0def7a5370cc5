"""Bytes, requests and retention, counted on the way to real MinIO and at the GCS fake."""

import pytest

from runtelemetry.stores import open_store
from runtelemetry.stores.s3 import MIN_PART_BYTES
from testkit.buckets import NO_VERSION_DELETES, event_pod, limited_credentials, retained_bytes
from testkit.event_files import NAME, header, point, write
from testkit.fakes.gcs import EVERYTHING, running_gcs

FLUSHES_A_DAY = 8640


def steady_stream(pod, volume, flushes, bulk):
    for step in range(flushes):
        write(volume / NAME, header() * (step == 0), point(step, bulk=bulk))
        pod.flush()
    assert pod.finish().whole
    return (volume / NAME).read_bytes()


def test_20_mb_over_100_flushes_is_sent_once_and_makes_one_object(s3, proxy):
    data = steady_stream(s3.pod(endpoint=proxy.endpoint), s3.volume, flushes=100, bulk=200_000)
    assert proxy.payload_bytes <= 1.05 * len(data) + MIN_PART_BYTES
    assert s3.objects() == [data]


def test_twenty_flushes_with_a_frozen_clock_all_arrive(new_place):
    """Each makes a file that starts like all the others."""
    place = new_place("gcs-fake")
    pod, contents = place.pod(), [header() + point(step) for step in range(20)]
    for number, data in enumerate(contents):
        write(place.volume / f"{NAME}.{number}", data)
        pod.flush()
    assert place.objects() == [b"".join(contents)]


def test_only_the_first_pod_sends_the_pad(s3, proxy):
    steady_stream(s3.pod("first"), s3.volume, flushes=3, bulk=10_240)
    other = s3.folder / "other"
    pod = event_pod(s3.url, proxy.endpoint, other, s3.folder / "second")
    write(other / "eval" / NAME, header(1))
    data = steady_stream(pod, other / "eval", flushes=10, bulk=10_240)
    assert proxy.payload_bytes <= 1.1 * len(data)


def test_a_small_object_takes_one_request_whatever_its_name(s3, proxy, minio, monkeypatch):
    for name, value in limited_credentials(minio, allow=["s3:*"]).items():  # so that a token is signed too
        monkeypatch.setenv(name, value)
    store, keys = open_store(s3.url, proxy.endpoint), ["a", "b c+d", "é?#%~", "e/f"]
    store.put("first", b"", create_only=True)  # The store is asked once whether it honours the condition.
    proxy.requests.clear()
    stored = [store.put(key, b"data", metadata={"n": "a  b"}, create_only=True) for key in keys]
    assert len(proxy.requests) == len(keys)
    assert [store.head(key) for key in keys] == stored


def test_no_request_is_made_while_idle(s3, proxy):
    pod = s3.pod(endpoint=proxy.endpoint, steps=100)
    pod.flush()
    assert len(proxy.requests) == 2  # The pod enters its record and its start.
    write(s3.volume / NAME, point(1))
    pod.flush()
    proxy.requests.clear()
    for change in (b"", point(2), point(3)[:9], b""):  # nothing, a thinned point, a torn tail
        write(s3.volume / NAME, change)
        pod.flush()
    assert proxy.requests == []


def test_a_versioned_bucket_keeps_one_copy(new_place, minio):
    place = new_place("s3-versioned")
    data = steady_stream(place.pod(), place.volume, flushes=12, bulk=3000)
    assert retained_bytes(minio, place.url.split("/")[2]) == len(data)
    assert place.objects() == [data]


@pytest.mark.parametrize("obstacle", ["no right", "object lock"])
def test_versions_that_cannot_be_deleted_stay_within_the_bound(new_place, minio, monkeypatch, obstacle):
    place = new_place("s3-versioned")
    name = place.url.split("/")[2]
    if obstacle == "no right":
        for variable, value in limited_credentials(minio, **NO_VERSION_DELETES).items():
            monkeypatch.setenv(variable, value)
    else:
        name += "-locked"
        place.url = f"s3://{name}/runs"
        minio.client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
        lock = {
            "ObjectLockEnabled": "Enabled",
            "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}},
        }
        minio.client.put_object_lock_configuration(Bucket=name, ObjectLockConfiguration=lock)
    pod = place.pod()
    data = steady_stream(pod, place.volume, flushes=116, bulk=1000)
    assert 20 * len(data) < retained_bytes(minio, name, but="/record.json") <= 32 * len(data)
    assert len(place.objects()) * FLUSHES_A_DAY / 116 <= 150
    assert b"".join(place.objects()) == data
    assert any("DeleteObjectVersion" in note for note in pod.record().notes)


@pytest.mark.parametrize("permissions", [EVERYTHING, EVERYTHING - {"buckets.get"}], ids=["seen", "unseen"])
def test_soft_delete_stays_within_the_bound(new_place, gcs, permissions):
    place = new_place("gcs-fake")
    (bucket,) = gcs.buckets.values()
    bucket.permissions = permissions
    data = steady_stream(place.pod(), place.volume, flushes=116, bulk=1000)
    assert bucket.soft_deleted_bytes + len(data) <= 32 * len(data)
    assert len(place.objects()) * FLUSHES_A_DAY / 116 <= 150


def test_without_soft_delete_gcs_has_one_object(new_place, gcs):
    place = new_place("gcs-fake")
    (bucket,) = gcs.buckets.values()
    bucket.soft_delete_seconds = 0
    data = steady_stream(place.pod(), place.volume, flushes=70, bulk=100)
    assert [each.data for key, each in bucket.objects.items() if "_runtelemetry/" not in key] == [data]


def test_gcs_gets_no_second_write_to_a_name_within_a_second(tmp_path):
    with running_gcs() as gcs:
        name = gcs.new_bucket()
        pod = event_pod(f"gs://{name}", gcs.endpoint, tmp_path / "volume", tmp_path / "state")
        data = steady_stream(pod, tmp_path / "volume", flushes=3, bulk=0)
    assert [each.data for key, each in gcs.buckets[name].objects.items() if "tfevents" in key] == [data]
    assert gcs.buckets[name].throttled == 0
