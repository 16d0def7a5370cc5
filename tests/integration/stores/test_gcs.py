"""What Google documents of GCS, on our fake."""

import io

import pytest

from runtelemetry.errors import ConflictError, DeniedError, ServiceError
from runtelemetry.stores import layout, open_store
from testkit.fakes.gcs import EVERYTHING, UNIFORM_ACCESS
from testkit.http import Response
from testkit.proxy import proxying
from testkit.stores import append, grow

REQUESTS = {
    "create": lambda store, _: store.put("new", b"image", create_only=True),
    "create in chunks": lambda store, _: store.upload(
        "new", io.BytesIO(bytes(2**21)), 2**21, create_only=True
    ),
    "overwrite": lambda store, _: store.put("log", b"record"),
    "append": lambda store, current: append(store, current, b"more"),
    "head": lambda store, _: store.head("log"),
    "get": lambda store, _: store.get("log"),
    "list": lambda store, _: list(store.list()),
}


@pytest.mark.parametrize("message", [UNIFORM_ACCESS, "Some rule that we have never heard of."])
@pytest.mark.parametrize("name", REQUESTS)
def test_a_412_that_is_no_precondition_is_a_denial_with_its_remedy(gcs, name, message):
    bucket = gcs.new_bucket()
    store = open_store(f"gs://{bucket}", gcs.endpoint)
    current = store.put("log", b"first")
    gcs.buckets[bucket].rule_broken = message
    with pytest.raises(DeniedError, match=f"gs://{bucket} --uniform-bucket-level-access"):
        REQUESTS[name](store, current)


def test_a_412_for_an_object_that_is_not_there_is_no_conflict(gcs):
    with proxying(gcs.endpoint) as proxy:
        proxy.handle = lambda request: Response(412) if request.method == "POST" else proxy.forward(request)
        with pytest.raises(ServiceError) as raised:
            open_store(f"gs://{gcs.new_bucket()}", proxy.endpoint).put("new", b"image", create_only=True)
    assert not isinstance(raised.value, ConflictError)


def test_the_documented_grant_on_a_managed_folder_lets_objects_grow(gcs):
    bucket = gcs.new_bucket(managed_folder="runs/research/", permissions=EVERYTHING - {"buckets.get"})
    place = f"gs://{bucket}/runs", gcs.endpoint, layout.Staging("research/_runtelemetry")
    store = open_store(*place)
    grow(store, "research/log", (10, 10, 10))
    open_store(*place).tidy("research/log")
    assert [each.key for each in store.list("research/")] == ["research/log"]
    with pytest.raises(DeniedError):
        store.put("other/log", b"")


def test_tidying_searches_only_after_a_failure(gcs):
    bucket = gcs.new_bucket()
    with proxying(gcs.endpoint) as proxy:
        store = open_store(f"gs://{bucket}", proxy.endpoint)
        current = grow(store, "log", (10, 10))
        proxy.requests.clear()
        store.tidy("log")
        assert proxy.requests == []
        proxy.handle = lambda request: Response(400) if request.method == "DELETE" else proxy.forward(request)
        append(store, current, b"its tail stays")
        proxy.handle = proxy.forward
        store.tidy("log")
    assert list(gcs.buckets[bucket].objects) == ["log"]


@pytest.mark.parametrize("location_type", ["region", "dual-region", "multi-region"])
def test_replication_bounds_growth_as_retention_does(gcs, location_type):
    bucket = gcs.new_bucket(soft_delete_seconds=0, location_type=location_type)
    assert open_store(f"gs://{bucket}", gcs.endpoint).keeps_overwritten() == (location_type != "region")
