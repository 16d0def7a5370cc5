"""The one suite that every store passes."""

import io
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import count
from random import Random

import pytest

from dev import REPOSITORY
from dev.s3 import GUEST, GUEST_SECRET
from runtelemetry.contract import names
from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError
from runtelemetry.stores import layout, open_store, s3_quick
from testkit.buckets import credentials_for_policy, event_objects
from testkit.event_files import NAME, header, point, write
from testkit.proxy import proxying
from testkit.stores import append, grow, in_burst, staged

MIB = 2**20
SERVERS = ["minio", "ceph", "seaweedfs"]
S3 = [*SERVERS, *(f"{server}-versioned" for server in SERVERS)]


def on(*kinds):
    return pytest.mark.parametrize("place", kinds, indirect=True)


everywhere = on("folder", *SERVERS, "gcs", "gcs-emulator")
with_versions_too = on("folder", *S3, "gcs", "gcs-emulator")
with_preconditions = on("folder", *S3, "gcs")  # The emulator ignores them.


class CancelledError(Exception):
    pass


@pytest.fixture
def store(place):
    return open_store(*place)


@with_versions_too
def test_an_object_comes_back_with_its_metadata(store):
    stored = store.put("a/b", b"0123456789", metadata={"who": "me"})
    assert store.head("a/b") == stored
    assert (stored.size, stored.metadata) == (10, {"who": "me"})
    ranges = [store.get("a/b", *span) for span in ((), (3,), (0, 4), (3, 5), (8, 99), (2, 2))]
    assert ranges == [b"0123456789", b"3456789", b"0123", b"34", b"89", b""]


@everywhere
def test_a_missing_object(store):
    assert store.head("nothing") is None
    assert list(store.list("nothing/")) == []
    store.delete("nothing")
    with pytest.raises(MissingError):
        store.get("nothing")


@everywhere
def test_a_listing_is_sorted_and_keeps_to_its_prefix(store, request):
    for key in ("run/b", "run/a/deep", "run-2/a", "run/c", "other"):
        store.put(key, key.encode(), metadata={"a": "b"})
    store.delete("run/c")
    assert [(each.key, each.size) for each in store.list("run/")] == [("run/a/deep", 10), ("run/b", 5)]
    keys = [each.key for each in store.list()]
    if "seaweedfs" in request.node.name:  # It walks folder by folder.
        assert keys == ["other", "run/a/deep", "run/b", "run-2/a"]
    else:
        assert keys == ["other", "run-2/a", "run/a/deep", "run/b"]


@everywhere
def test_a_key_stays_text(store):
    keys = ["a b+c", "q?x=1&y#z", "100%25", "é/日本", "{rank}~<&>"]
    for key in keys:
        append(store, store.put(key, bytes(5000)), key.encode())
        store.tidy(key)
    assert [store.get(key, 5000).decode() for key in keys] == keys


@pytest.mark.parametrize("size", [0, 1000, MIB + 1, 8 * MIB])
@everywhere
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
@everywhere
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
@everywhere
def test_a_file_that_has_shrunk_makes_no_object(store, size):
    with pytest.raises(ServiceError, match="shorter"):
        store.upload("trace", io.BytesIO(bytes(size - 1)), size)
    assert store.head("trace") is None


@everywhere
def test_many_at_once(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.put(f"many/{n:02}", bytes([n]) * 100), range(40)))
    assert [store.get(each.key) for each in store.list("many/")] == [bytes([n]) * 100 for n in range(40)]


@with_versions_too
def test_an_object_grows_through_every_size_and_leaves_nothing_behind(store):
    grow(store, "log", (5, 10, 6000, 7000, 10, 10, 5 * MIB, 100, 6 * MIB))
    store.tidy("log")
    assert staged(store) == []


@with_preconditions
@pytest.mark.parametrize("size", [10, 10_000, 5 * MIB])
def test_an_append_to_a_former_state_is_refused(place, store, size):
    former = store.put("log", bytes(size))
    append(open_store(*place), former, b"first")
    with pytest.raises(ConflictError):
        append(store, former, b"second")
    assert store.get("log", size) == b"first"
    store.delete("log")
    with pytest.raises(ConflictError):
        append(store, former, b"third")


@on(*SERVERS, "ceph-versioned")
@pytest.mark.parametrize("size", [10, 10_000, 5 * MIB])
def test_a_rival_at_each_request_of_an_append_is_not_overwritten(place, size):
    url, endpoint = place
    rival = open_store(*place)
    with proxying(endpoint) as proxy:
        store = open_store(url, proxy.endpoint)
        grow(store, "probed", (size, 1))
        for moment in count():
            key, requests, won = f"log-{moment}", count(), []
            former = rival.put(key, bytes(size))

            def handle(request, moment=moment, requests=requests, former=former, won=won):
                if next(requests) == moment:
                    with suppress(ConflictError):
                        won.append(append(rival, former, b"rival", by="rival"))
                return proxy.forward(request)

            proxy.handle = handle
            with suppress(ConflictError):
                won.append(append(store, former, b"ours!", by="ours!"))
            assert won == [rival.head(key)]
            assert rival.get(key, size).decode() == won[0].metadata["by"]
            if next(requests) <= moment:
                break
    assert moment >= 2


@on(*SERVERS)
@pytest.mark.parametrize(("former", "size"), [(0, 1000), (0, 2 * MIB), (0, 6 * MIB), (10, 10), (10_000, 10)])
def test_a_byte_changed_on_the_way_is_not_stored(place, store, former, size):
    url, endpoint = place
    current = store.put("log", bytes(former))
    with proxying(endpoint) as proxy:
        proxy.handle = lambda request: proxy.forward(
            replace(request, body=request.body.replace(b"\1", b"\2", 1))
        )
        damaging = open_store(url, proxy.endpoint)
        with pytest.raises(ServiceError, match=r"Digest|Checksum"):
            if former:
                append(damaging, current, b"\1" * size)
            else:
                damaging.upload("log", io.BytesIO(b"\1" * size), size)
    assert store.head("log") == current


@on(*(kind for kind in S3 if "versioned" in kind))
def test_a_versioned_bucket_is_left_with_one_version(place, store, request):
    grow(store, "log", (10, 6000, 10, 10))
    store.tidy("log")
    server = request.getfixturevalue(request.node.callspec.params["place"].partition("-")[0])
    versions = server.client.list_object_versions(Bucket=place[0].split("/")[2])["Versions"]
    kept = [each["Key"] for each in versions if each["Size"]]
    assert sorted(kept) == ["runs/_runtelemetry/pad", "runs/log"]
    assert not store.keeps_overwritten()


def documented_credentials(kind, server, bucket):
    """Those of a user who holds the policy in the docs, attached as the docs say."""
    page = (REPOSITORY / "docs/storage.md").read_text()
    (text,) = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    policy = json.loads(text.replace("BUCKET", bucket).replace("PREFIX/NAMESPACE", "runs/default"))
    if kind == "minio":
        return credentials_for_policy(server, policy)
    (row,) = re.findall(rf"(?im)^\| {kind} \| To the bucket.*", page)
    for_each, *for_first = (json.loads(f"{{{text}}}") for text in row.replace("USER", GUEST).split("`")[1::2])
    for statement in policy["Statement"]:
        statement.update(for_each)
    policy["Statement"][0].update(*for_first)
    server.client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
    return {"AWS_ACCESS_KEY_ID": GUEST, "AWS_SECRET_ACCESS_KEY": GUEST_SECRET}


@pytest.fixture
def as_documented(place, request):
    kind = request.node.callspec.params["place"].partition("-")[0]
    return documented_credentials(kind, request.getfixturevalue(kind), place[0].split("/")[2])


@on(*S3)
def test_the_documented_policy_allows_all_that_we_do_and_nothing_outside(place, as_documented, monkeypatch):
    staging = layout.Staging("default/_runtelemetry")
    unlimited = open_store(*place, staging)
    grow(unlimited, "default/other", (10, 6000, 10))
    unlimited.tidy("default/other")
    for name, value in as_documented.items():
        monkeypatch.setenv(name, value)
    store = open_store(*place, staging)
    assert store.head("default/log") is None
    grow(store, "default/log", (10, 6000, 10))
    open_store(*place, staging).tidy("default/log")
    assert staged(unlimited) == []
    assert set(store.notes()) <= set(unlimited.notes())
    assert not store.keeps_overwritten()
    for outside in (lambda: store.put("other/log", b""), lambda: list(store.list("other/"))):
        with pytest.raises(DeniedError):
            outside()


@on(*SERVERS)
def test_sync_grows_one_object_under_the_documented_policy(place, as_documented, tmp_path, monkeypatch):
    for name, value in as_documented.items():
        monkeypatch.setenv(name, value)
    url, endpoint = place
    storage = {"url": url, "endpoint": endpoint, "path": "{namespace}/{run_name}"}
    resource = {"apiVersion": names.API_VERSION, "kind": "RunTelemetry", "metadata": {"name": "demo"}}
    (tmp_path / "rt.json").write_text(json.dumps(resource | {"spec": {"storage": storage}}))
    events, text = tmp_path / "logs" / NAME, tmp_path / "logs/train.log"
    for records in (header(), point(0, bulk=9000), point(1)):
        write(events, records)
        write(text, b"a line\n" * 1000)
        command = [sys.executable, "-m", "runtelemetry", "sync", "-f", "rt.json", "--name", "run", "logs"]
        subprocess.run(command, cwd=tmp_path, check=True)
    assert event_objects(url, endpoint, "default/run") == [events.read_bytes()]
    assert open_store(*place).get("default/run/train.log") == text.read_bytes()
    assert staged(open_store(*place), "default/") == []


@pytest.mark.parametrize("url", ["http://host/x", "s3://", "file://relative", "/plain/path"])
def test_a_bad_url_is_told_the_forms(url):
    with pytest.raises(ServiceError, match="s3://BUCKET/PREFIX"):
        open_store(url)


def test_no_key_leaves_a_folder(tmp_path):
    with pytest.raises(ServiceError, match="would leave"):
        open_store(f"file://{tmp_path}/inside").put("a/../../outside", b"")


@pytest.mark.parametrize("place", ["minio", "minio-versioned", "ceph", "seaweedfs"], indirect=True)
def test_the_quick_path_agrees_with_boto3(place, short_burst, monkeypatch):
    keys = ("a b+c", "100%25 ?#&=", "süß/名", "quote\"<'>", " edges ", "[x]{y}^~|\\*", "a-2/b", "a/b")
    store = open_store(*place)

    def read():
        spans = [(0, None), (1, None), (0, 2), (1, 3), (2, 1000)]
        data = [store.get(f"odd/{key}", *span) for key in keys for span in spans]
        return data, list(store.list("odd/")), sorted(store.folders("odd/")), list(store.list("none/"))

    in_burst(store).put("first", b"The store is asked about conditions now.", create_only=True)
    before = store.requests()
    written = [store.put(f"odd/{key}", b"data", metadata={"k": "v"}, create_only=True) for key in keys]
    quickly = read()
    assert store.requests() - before == 6 * len(keys) + 3  # So none was made twice.
    assert written == [store.head(each.key) for each in written]
    with pytest.raises(ConflictError):
        store.put("first", b"again", create_only=True)
    with pytest.raises(MissingError):
        store.get("missing")
    monkeypatch.setattr(s3_quick.QuickPath, "_store", lambda _: None)
    assert quickly == read()


@with_preconditions
def test_an_upload_replaces_only_the_state_that_it_names(store):
    first = store.put("a", b"1")
    store.upload("a", io.BytesIO(b"22"), 2, replacing=first)
    with pytest.raises(ConflictError):
        store.upload("a", io.BytesIO(b"333"), 3, replacing=first)
    assert store.get("a") == b"22"
