"""Every record once, whatever is cut."""

import io
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import count
from random import Random

import msgspec
import pytest

from runtelemetry.contract import names
from runtelemetry.errors import ServiceError
from runtelemetry.stores import layout, open_store
from testkit import wait_for
from testkit.buckets import FOLDER, pod_settings
from testkit.event_files import NAME, TensorBoard, header, point, write
from testkit.proxy import proxying, refusal

STAGING = layout.Staging("research/_runtelemetry")


def unfinished_uploads(minio, place):
    key = layout.events_keys(FOLDER).key(0)
    replies = (
        minio.client.list_multipart_uploads(Bucket=place.url.split("/")[2], Prefix=f"runs/{each}")
        for each in (key, STAGING.key(key))
    )
    return [upload for reply in replies for upload in reply.get("Uploads", ())]


@pytest.mark.parametrize("size", [1000, 2**20, 2**25 + 1])
@pytest.mark.parametrize("kind", ["s3", "gcs-fake"])
def test_a_byte_changed_on_the_way_makes_no_object(new_place, kind, size):
    place = new_place(kind)
    with proxying(place.endpoint) as proxy:
        store = open_store(place.url, proxy.endpoint)
        store.put("first", b"so that the next small one goes the short way")
        proxy.handle = lambda request: proxy.forward(
            replace(request, body=request.body.replace(b"\1", b"\2", 1))
        )
        with pytest.raises(ServiceError):
            store.upload("trace", io.BytesIO(b"\1" * size), size)
    assert place.store.head("trace") is None


@pytest.mark.parametrize(("kind", "bulk"), [("s3", 10), ("s3", 5000), ("s3", 5 * 2**20), ("gcs-fake", 10)])
def test_a_pod_lost_at_each_request_of_an_append(new_place, minio, kind, bulk):
    """The store acts on the request, and the pod and its local state are never heard of again."""
    place = new_place(kind)
    file = place.volume / NAME
    write(file, point(0, bulk=bulk))
    with proxying(place.endpoint) as proxy:
        for cut in count():
            proxy.handle = proxy.forward
            pod = place.pod(f"pod-{cut}", endpoint=proxy.endpoint)
            pod.flush()
            proxy.requests.clear()

            def handle(request, cut=cut):
                response = proxy.forward(request) if len(proxy.requests) <= cut + 1 else None
                return response if len(proxy.requests) <= cut else refusal(400, "Gone")

            proxy.handle = handle
            write(file, point(cut + 1))
            if pod.flush().whole:
                break
            assert file.read_bytes().startswith(*place.objects())
    assert cut >= 2
    assert place.pod("last").finish().whole
    assert place.objects() == [file.read_bytes()]
    assert [each.key for each in place.store.list() if "/stage/" in each.key] == []
    assert kind != "s3" or unfinished_uploads(minio, place) == []


def test_real_agents_killed_in_mid_request(s3, minio, proxy, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    random, file, steps = Random(3), s3.volume / NAME, count()
    board = TensorBoard(f"{s3.url}/{FOLDER}")
    write(file, header(), point(next(steps), bulk=5000))

    def start(pod):
        settings = pod_settings(s3.url, proxy.endpoint, s3.volume, s3.folder / pod, flush_seconds=0.1)
        variables = {
            names.SETTINGS_VARIABLE: msgspec.json.encode(settings).decode(),
            names.POD_NAME_VARIABLE: pod,
            names.POD_UID_VARIABLE: pod,
        }
        return subprocess.Popen([sys.executable, "-m", "runtelemetry", "agent"], env=os.environ | variables)

    for life in range(6):
        left, killed = count(random.randrange(2, 16), -1), threading.Event()
        agent = start(f"pod-{life // 2}")  # restarted in place, then replaced

        def handle(request, agent=agent, left=left, killed=killed):
            if request.method != "GET" and "record.json" not in request.target and next(left) == 0:
                agent.kill()
                killed.set()
            return proxy.forward(request)

        proxy.handle = handle
        try:
            wait_for(lambda killed=killed: write(file, point(next(steps))) or killed.is_set(), "the kill")
        finally:
            agent.kill()
            agent.wait()
        seen = board.steps()
        assert seen == list(range(len(seen)))

    proxy.handle = proxy.forward
    write(file, point(last := next(steps)))
    agent = start("last")
    try:
        wait_for(lambda: board.steps()[-1:] == [last], "the last step")
    finally:
        agent.send_signal(signal.SIGTERM)
    assert agent.wait() == 0
    assert board.steps() == list(range(last + 1))
    assert s3.objects() == [file.read_bytes()]
    assert unfinished_uploads(minio, s3) == []
