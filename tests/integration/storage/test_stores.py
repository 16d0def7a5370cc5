"""The one suite that every store passes."""

import io
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from runtelemetry.errors import ConflictError, MissingError, ServiceError
from runtelemetry.stores import open_store, s3

MIB = 2**20
# The emulator ignores them.
with_preconditions = pytest.mark.parametrize(
    "place", ["folder", "s3", "s3-versioned", "gcs-fake"], indirect=True
)


class CancelledError(Exception):
    pass


@pytest.fixture
def store(place, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 * MIB)
    return place.store


def append(store, current, tail, **metadata):
    return store.append(current, io.BytesIO(tail), len(tail), metadata)


def test_an_object_comes_back_with_its_metadata(store):
    stored = store.put("a/b", b"0123456789", metadata={"who": "me"})
    assert store.head("a/b") == stored
    assert (stored.size, stored.metadata) == (10, {"who": "me"})
    ranges = [store.get("a/b", *span) for span in ((), (3,), (0, 4), (3, 5), (8, 99), (2, 2))]
    assert ranges == [b"0123456789", b"3456789", b"0123", b"34", b"89", b""]


def test_a_missing_object(store):
    assert store.head("nothing") is None
    assert list(store.list("nothing/")) == []
    store.delete("nothing")
    with pytest.raises(MissingError):
        store.get("nothing")


def test_a_listing_is_sorted_and_keeps_to_its_prefix(store):
    for key in ("run/b", "run/a/deep", "run-2/a", "run/c", "other"):
        store.put(key, key.encode(), metadata={"a": "b"})
    store.delete("run/c")
    assert [(each.key, each.size) for each in store.list("run/")] == [("run/a/deep", 10), ("run/b", 5)]
    assert [each.key for each in store.list()] == ["other", "run-2/a", "run/a/deep", "run/b"]


def test_a_key_stays_text(store):
    keys = ["a b+c", "q?x=1&y#z", "100%25", "é/日本", "{rank}~<&>"]
    for key in keys:
        append(store, store.put(key, bytes(5000)), key.encode())
        store.tidy(key)
    assert [store.get(key, 5000).decode() for key in keys] == keys


@pytest.mark.parametrize("size", [0, 1000, MIB + 1, 8 * MIB])
def test_upload_sends_the_stated_bytes(store, size):
    data = Random(size).randbytes(size)
    stored = store.upload("big", io.BytesIO(data + b"more"), size, metadata={"n": "1"}, create_only=True)
    assert store.head("big") == stored
    assert store.get("big") == data


@with_preconditions
@pytest.mark.parametrize("size", [0, MIB + 1, 6 * MIB])
def test_create_only_leaves_what_exists(store, size):
    store.put("taken", b"first")
    with pytest.raises(ConflictError):
        store.upload("taken", io.BytesIO(bytes(size)), size, create_only=True)
    assert store.get("taken") == b"first"


@pytest.mark.parametrize("size", [1000, 2 * MIB, 6 * MIB])
def test_an_upload_cancelled_at_its_last_check_changes_nothing(store, size):
    checks = []
    store.upload("trace", io.BytesIO(bytes(size)), size, check=lambda: checks.append(None))

    def check():
        checks[-1:] = []
        if not checks:
            raise CancelledError

    with pytest.raises(CancelledError):
        store.upload("trace", io.BytesIO(b"x" * size), size, check=check)
    assert store.get("trace") == bytes(size)


@pytest.mark.parametrize("size", [1000, 6 * MIB])
def test_a_file_that_has_shrunk_makes_no_object(store, size):
    with pytest.raises(ServiceError, match="shorter"):
        store.upload("trace", io.BytesIO(bytes(size - 1)), size)
    assert store.head("trace") is None


def test_many_at_once(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.put(f"many/{n:02}", bytes([n]) * 100), range(40)))
    assert [store.get(each.key) for each in store.list("many/")] == [bytes([n]) * 100 for n in range(40)]


def test_an_object_grows_through_every_size_and_leaves_nothing_behind(store):
    random, whole = Random(0), b"start"
    current = store.put("log", whole)
    for size in (10, 6000, 7000, 10, 5 * MIB, 100):
        tail = random.randbytes(size)
        current, whole = append(store, current, tail, size=str(size)), whole + tail
        assert store.head("log") == current
        assert (current.size, current.metadata) == (len(whole), {"size": str(size)})
    assert store.get("log") == whole
    store.tidy("log")
    assert [each.key for each in store.list() if "/stage/" in each.key] == []


@with_preconditions
@pytest.mark.parametrize("size", [10, 10_000, 5 * MIB])
def test_an_append_to_a_former_state_is_refused(place, store, size):
    former = store.put("log", bytes(size))
    append(place.store, former, b"first")
    with pytest.raises(ConflictError):
        append(store, former, b"second")
    assert store.get("log", size) == b"first"
    store.delete("log")
    with pytest.raises(ConflictError):
        append(store, former, b"third")


@pytest.mark.parametrize("url", ["http://host/x", "s3://", "file://relative", "/plain/path"])
def test_a_bad_url_is_told_the_forms(url):
    with pytest.raises(ServiceError, match="s3://BUCKET/PREFIX"):
        open_store(url)


def test_no_key_leaves_a_folder(tmp_path):
    with pytest.raises(ServiceError, match="would leave"):
        open_store(f"file://{tmp_path}/inside").put("a/../../outside", b"")
