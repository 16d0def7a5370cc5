import pytest

from runtelemetry.contract.settings import Storage
from runtelemetry.stores import open_store
from testkit.event_logs import NAME, SESSION, append, scalars


@pytest.fixture(params=["gs", "s3"])
def source(request, gcs):
    """A bucket folder, and the settings that point a pod at it."""
    if request.param == "gs":
        url, endpoint = f"gs://{gcs.new_bucket()}", ""
    else:
        url, endpoint = f"s3://{request.getfixturevalue('bucket')}", request.getfixturevalue("minio").endpoint
    settings = {"source": url + "/out/{run_name}", "settings": {"storage": Storage(url, "x", endpoint)}}
    return open_store(f"{url}/out/llama", endpoint), settings


def test_an_object_that_is_rewritten_whole_is_read_only_at_its_end(fake, start_pod, source, monkeypatch):
    store, settings = source
    first = scalars(range(1000))
    store.put(f"train/{NAME}", first)
    start_pod(**settings).flush()

    read, get = [], type(store).get
    monkeypatch.setattr(type(store), "get", lambda *arguments: read.append(get(*arguments)) or read[-1])
    more = scalars(range(1000, 1010))
    store.put(f"train/{NAME}", first + more)
    pod = start_pod(**settings)
    pod.flush()
    pod.flush()

    assert list(fake.scalars()["train", "loss"]) == list(range(1010))
    assert fake.tensorboard.received == 1010
    assert sum(map(len, read)) < len(more) + 100
    assert pod.record().whole


def test_a_torn_end_is_pending_until_the_last_flush(fake, start_pod, source):
    store, settings = source
    store.put(NAME, scalars(range(3))[:-5])
    pod = start_pod(**settings)
    pod.flush()
    assert (pod.record().pending_items, pod.record().dropped) == (1, ())
    result = pod.finish()
    assert (result.pending_items, [each.reason for each in result.dropped]) == (0, ["torn"])
    assert list(fake.scalars()["default", "loss"]) == [0, 1]


def test_a_profile_is_copied(fake, gcs, start_pod, source):
    store, settings = source
    profile = bytes(range(256)) * 20_000
    store.put(f"plugins/profile/{SESSION}/host.xplane.pb", profile)
    store.put("checkpoints/0/weights", b"not for TensorBoard")
    assert start_pod(**settings).finish().whole
    (series,) = fake.series()
    objects = gcs.buckets[fake.tensorboard.blob_prefix].objects
    assert {key: each.data for key, each in objects.items()} == {
        f"{series.blob_folder}/host.xplane.pb": profile
    }


def test_only_the_leading_pod_reads_the_bucket(fake, start_pod, source):
    store, settings = source
    store.put(NAME, scalars([0]))
    start_pod(rank=1, **settings).finish()
    assert not fake.calls


def test_an_unreachable_bucket_does_not_hold_up_the_watched_files(fake, gcs, logs, start_pod):
    append(logs, scalars([0]))
    assert start_pod(source="gs://no-such-bucket/out").flush().state == "failing"
    assert fake.scalars() == {("default", "loss"): {0: 0}}
