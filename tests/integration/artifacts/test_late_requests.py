"""A request that the agent gave up on may still reach the store, long after those that followed it."""

import pytest

from testkit.proxy import proxying


@pytest.fixture(params=["s3", "gs"])
def proxy(request, monkeypatch):
    monkeypatch.setattr("runtelemetry.stores.gcs.SECONDS_BETWEEN_WRITES", 0.002)
    server = request.getfixturevalue({"s3": "minio", "gs": "gcs"}[request.param])
    with proxying(server.endpoint) as proxy:
        proxy.bucket = f"{request.param}://{server.new_bucket()}"
        yield proxy


@pytest.fixture
def place(proxy):
    return proxy.bucket, proxy.endpoint


@pytest.mark.parametrize("name", ["train.log", "metrics.json"])
def test_a_late_overwrite_destroys_nothing(new_pod, store, proxy, name):
    writes = []

    def note(request):
        if b"second" in request.body:
            writes.append(request)
        return proxy.forward(request)

    pod, proxy.handle = new_pod(), note
    for content in (b"first\n", b"second\n", b"third\n"):
        pod.write(name, content)
        assert pod.settle().whole
    before = store.objects()
    assert writes and before[f"r1/rank-0/{name}"] == b"third\n"
    for request in writes:
        proxy.forward(request)
    assert store.objects() == before
