"""Stores that refuse or ignore some of S3, and what the big ones document. All are proxies before MinIO."""

import io
import os
from contextlib import suppress
from itertools import count

import pytest

from runtelemetry.contract.settings import Encryption, Identity, Storage
from runtelemetry.errors import ConflictError, DeniedError, ServiceError, UnsupportedError
from runtelemetry.stores import layout, open_store, pod_store, s3
from testkit.buckets import limited_credentials
from testkit.fakes.s3 import (
    FEATURES,
    MIB,
    QUIRKS,
    Archive,
    aws,
    by_name,
    coreweave,
    demands_encryption,
    no_uploads_in_parts,
    r2,
)
from testkit.http import Response
from testkit.proxy import refusal
from testkit.stores import append, grow, staged

SMALL = (10, 6000, 7000, 10)  # sent again, then staged
COSTS_NOTHING = ("tags", "ignores MD5")
CANNOT_COPY = ("part copy", "refuses MD5", "refuses uploads in parts")


def damage(call):
    call.body = call.body.replace(b"\1" * 10, b"\2" * 10, 1)


def operations(proxy):
    """The operations that reach the proxy from now on."""
    seen = []
    proxy.rules.insert(0, lambda call: seen.append(call.operation))
    return seen


@pytest.mark.parametrize("quirk", QUIRKS)
def test_whatever_a_store_lacks_all_arrives_whole_and_nothing_is_overwritten(imitation, quirk):
    proxy = imitation(QUIRKS[quirk])
    store = proxy.open()
    small = grow(store, "small", SMALL)
    tiny = store.put("tiny", b"tiny", create_only=True)
    large = store.upload("large", io.BytesIO(bytes(6 * MIB)), 6 * MIB, create_only=True)
    if quirk.endswith(CANNOT_COPY):
        with pytest.raises(UnsupportedError):
            append(store, large, b"more")
    else:
        large = append(store, large, b"more")
        assert store.get("large", 6 * MIB - 1) == b"\0more"
    assert bool(store.notes()) != quirk.endswith(COSTS_NOTHING), store.notes()

    for former in (tiny, small, large):
        latest = append(proxy.direct, former, b"rival")
        with pytest.raises(ConflictError):
            append(store, former, b"stale")
        with pytest.raises(ConflictError):
            store.upload(former.key, io.BytesIO(bytes(former.size)), former.size, create_only=True)
        proxy.rules.append(damage)
        with pytest.raises(ServiceError):
            append(store, latest, b"\1" * 10)
        with pytest.raises(ServiceError):
            store.upload(former.key, io.BytesIO(b"\1" * (former.size + 10)), former.size + 10)
        proxy.rules.remove(damage)
        assert proxy.direct.head(former.key) == latest
        store.tidy(former.key)
    assert staged(store) == []


def test_a_store_with_no_way_to_append_says_so(imitation):
    proxy = imitation()
    store = proxy.open()
    current = store.put("log", bytes(6000))
    proxy.rules.append(
        lambda call: refusal(409, "Immutable") if call.path.endswith("/log") and call.body else None
    )
    with pytest.raises(UnsupportedError, match="Immutable"):
        append(store, current, b"more")
    assert (store.head("log"), store.notes()) == (current, ())


def test_a_store_with_neither_conditions_nor_parts_is_looked_at_first(imitation):
    proxy = imitation(FEATURES["any condition"].ignored, no_uploads_in_parts)
    store = proxy.open()
    former = grow(store, "log", SMALL)
    append(proxy.direct, former, b"rival")
    with pytest.raises(ConflictError):
        append(store, former, b"stale")
    with pytest.raises(ConflictError):
        store.put("log", b"", create_only=True)
    assert store.get("log", former.size) == b"rival"


def test_a_store_that_checks_no_checksum_is_named(imitation):
    store = imitation(FEATURES["CRC32C"].ignored, FEATURES["MD5"].ignored).open()
    store.put("large", bytes(2 * MIB))
    assert "neither CRC32C nor MD5" in " ".join(store.notes())


def test_the_better_way_is_tried_again_later(imitation, bucket):
    proxy, now = imitation(FEATURES["part copy"].refused(400, "InvalidRequest")), [0]
    store = s3.S3Store(bucket, "", proxy.endpoint, layout.Staging(), clock=lambda: now[0])
    current = grow(store, "log", SMALL)
    proxy.rules.clear()
    seen = operations(proxy)
    current = append(store, current, b"soon")
    assert (seen, len(store.notes()), store.keeps_overwritten()) == (["get", "put"], 1, True)
    now[0] += 600
    append(store, current, b"later")
    assert ("copy" in seen, store.notes(), store.keeps_overwritten()) == (True, (), False)


@pytest.mark.parametrize(
    "trouble",
    [refusal(403, "AccessDenied"), refusal(500, "InternalError")],
    ids=lambda response: response.status,
)
def test_trouble_at_any_request_is_not_remembered(imitation, monkeypatch, trouble):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    proxy = imitation()
    for moment in count():
        store, requests, key = proxy.open(), count(), f"log-{moment}"
        current = proxy.direct.put(key, bytes(6000))
        proxy.rules[:] = [lambda _, left=moment, seen=requests: trouble if next(seen) >= left else None]
        try:
            append(store, current, b"during")
            break
        except (UnsupportedError, ConflictError):
            raise
        except ServiceError:
            assert store.notes() == ()
    assert (moment > 10, store.notes()) == (True, ())


def test_one_stray_refusal_at_any_request_is_not_remembered(imitation):
    proxy = imitation()
    for moment in count():
        store, requests = proxy.open(), count()
        current = proxy.direct.put(f"log-{moment}", bytes(6000))
        stray = refusal(403, "AccessDenied")
        proxy.rules[:] = [lambda _, at=moment, seen=requests, no=stray: no if next(seen) == at else None]
        with suppress(DeniedError):
            append(store, current, b"more")
        assert store.notes() == ()
        if next(requests) <= moment:
            break


def test_a_rival_that_keeps_aborting_our_uploads_does_not_make_us_careless(imitation):
    proxy = imitation(FEATURES["any condition"].ignored)
    store = proxy.open()
    current, notes = grow(store, "log", SMALL), store.notes()
    proxy.rules.append(lambda call: refusal(404, "NoSuchUpload") if call.operation == "complete" else None)
    with pytest.raises(ConflictError, match="another pod"):
        append(store, current, b"more")
    with pytest.raises(ServiceError, match="another pod") as raised:
        store.put("new", b"", create_only=True)
    assert not isinstance(raised.value, ConflictError)
    assert (store.head("log"), store.head("new"), store.notes()) == (current, None, notes)


def test_a_throttle_on_copies_alone_is_not_taken_for_a_refusal(imitation, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    store = imitation(FEATURES["part copy"].refused(503, "SlowDown")).open()
    with pytest.raises(ServiceError, match="SlowDown"):
        grow(store, "log", SMALL)
    assert store.notes() == ()


def test_a_probe_that_meets_trouble_does_not_vouch_for_a_condition(imitation):
    proxy = imitation(FEATURES["any condition"].ignored)
    for moment in range(12):
        store, requests = proxy.open(), count()
        proxy.rules[1:] = [
            lambda _, at=moment, seen=requests: refusal(403, "X") if next(seen) == at else None
        ]
        former = proxy.direct.put("log", b"former")
        latest = append(proxy.direct, former, b"rival")
        for _ in range(2):
            with pytest.raises(ServiceError):
                append(store, former, b"stale")
            with pytest.raises(ServiceError):
                store.put("log", b"", create_only=True)
        assert proxy.direct.head("log") == latest


def test_what_a_pod_pays_in_requests(imitation):
    proxy = imitation()
    grow(proxy.direct, "first pod", SMALL)
    store, seen = proxy.open(), operations(proxy)
    for key in "abc":
        store.put(key, bytes(20_000), create_only=True)
        store.tidy(key)
    assert seen == ["put"] * 4
    current = append(store, store.head("a"), b"the probes come here")
    assert len(seen) <= 40
    seen.clear()
    append(store, current, b"more")
    assert len(seen) == 7
    seen.clear()
    store.tidy("a")
    assert seen == ["delete"]
    assert staged(store) == [layout.Staging().key("first pod")]


def test_large_files_are_not_hashed_by_md5_where_crc_is_checked(imitation):
    hashed = []
    store = imitation(lambda call: hashed.append(len(call.body) * ("content-md5" in call.headers))).open()
    for size in (2 * MIB, 6 * MIB):
        store.upload("trace", io.BytesIO(bytes(size)), size)
    assert sum(hashed) < 100


@pytest.mark.parametrize("resource", ["*", "*/runs/own/*"], ids=["write-only", "no staging folder"])
def test_the_least_rights_still_create_objects(minio, bucket, monkeypatch, resource):
    for name, value in limited_credentials(minio, ["s3:PutObject"], resource=resource).items():
        monkeypatch.setenv(name, value)
    store = open_store(f"s3://{bucket}/runs", minio.endpoint)
    for size in (10, 2 * MIB, 6 * MIB):
        store.upload(f"own/{size}", io.BytesIO(bytes(size)), size, create_only=True)
        with pytest.raises(ConflictError):
            store.upload(f"own/{size}", io.BytesIO(bytes(size)), size, create_only=True)
    assert sorted(minio.sizes(bucket, "runs/own/").values()) == [10, 2 * MIB, 6 * MIB]
    assert store.notes() == ()


def test_an_error_without_a_message_keeps_its_meaning(imitation):
    empty = Response(403, b"<Error><Code>AccessDenied</Code><Message></Message></Error>")
    with pytest.raises(DeniedError, match=r"AccessDenied$"):
        imitation(lambda _: empty).open().get("log")


def test_aws_grows_an_object_past_the_largest_part(imitation, minio, monkeypatch):
    monkeypatch.setattr(s3, "MAX_COPY_BYTES", 11 * MIB)
    store = imitation(*aws(minio, largest_part=11 * MIB)).open()
    grow(store, "log", (*SMALL, 5 * MIB, 7 * MIB + 1, 3, 4))
    assert store.notes() == ()


def test_aws_has_archived_the_pad(imitation, bucket):
    proxy = imitation(archive := Archive())
    grow(proxy.open(), "weeks ago", SMALL)
    archive.keys.add(f"{bucket}/runs/{layout.Staging().pad}")
    store = proxy.open()
    grow(store, "today", SMALL)
    assert (store.notes(), archive.keys) == ((), set())


def test_r2_takes_a_flush_that_is_larger_than_the_object(imitation, minio):
    proxy = imitation(*r2(minio))
    store = proxy.open()
    grow(store, "small", (200_000, 10, 6 * MIB, 13 * MIB))
    assert not store.keeps_overwritten()
    assert proxy.payload_bytes < 1.05 * (19 + 5) * MIB


@pytest.mark.parametrize("addressing", ["", "Virtual"])
def test_coreweave_takes_no_path_style(imitation, bucket, addressing):
    proxy = imitation(coreweave)
    with by_name(proxy.endpoint) as endpoint:
        for first in (lambda store: store.head("log"), lambda store: next(store.list("log"), None)):
            assert first(open_store(f"s3://{bucket}", endpoint, addressing=addressing)) is None
        store = open_store(f"s3://{bucket}", endpoint, addressing=addressing)
        grow(store, "log", SMALL)
        assert store.notes() == ()
        with pytest.raises(ServiceError, match="PathStyleRequestNotAllowed"):
            open_store(f"s3://{bucket}", endpoint, addressing="Path").get("log")


def test_a_refusal_does_not_turn_a_path_style_store_to_virtual(imitation, bucket):
    proxy = imitation(lambda _: refusal(400, "Puzzled"))
    with by_name(proxy.endpoint) as endpoint:
        store = open_store(f"s3://{bucket}", endpoint)
        with pytest.raises(ServiceError, match="Puzzled"):
            store.put("log", b"early")
        proxy.rules.clear()
        assert store.put("log", b"later") == store.head("log")


def test_a_bucket_that_demands_encryption(imitation, bucket):
    proxy = imitation(demands_encryption("alias/runs"))
    with pytest.raises(DeniedError):
        proxy.open().put("log", b"plain")
    storage = Storage(f"s3://{bucket}", "run", proxy.endpoint, encryption=Encryption("aws:kms", "alias/runs"))
    store = pod_store(storage, Identity("research", "run"))
    grow(store, "log", (*SMALL, 5 * MIB, 10))
    store.upload("trace", io.BytesIO(bytes(6 * MIB)), 6 * MIB, create_only=True)
    proxy.requests.clear()
    store.put("small", b"by the short way")
    assert (len(proxy.requests), store.notes()) == (1, ())


@pytest.mark.parametrize("also", [{}, {"AWS_DEFAULT_REGION": "us-west-2"}], ids=["alone", "first"])
def test_requests_are_signed_for_aws_region(imitation, monkeypatch, also):
    monkeypatch.delitem(os.environ, "AWS_DEFAULT_REGION")
    for name, value in ({"AWS_REGION": "eu-north-1"} | also).items():
        monkeypatch.setenv(name, value)
    regions = set()
    store = imitation(lambda call: regions.add(call.headers["authorization"].split("/")[2])).open()
    grow(store, "log", (10, 10))
    assert regions == {"eu-north-1"}
