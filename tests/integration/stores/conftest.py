import uuid
from contextlib import ExitStack
from functools import partial

import pytest

from dev.ceph import running_ceph
from dev.gcs_emulator import running_gcs_emulator
from dev.seaweedfs import running_seaweedfs
from runtelemetry.backoff import Backoff
from runtelemetry.stores import gcs as gcs_store
from runtelemetry.stores import open_store, s3_quick, s3_writer
from testkit import skipping_if_unavailable
from testkit.buckets import versioned_bucket
from testkit.fakes.gcs import running_gcs
from testkit.fakes.s3 import MIB, imitating


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setattr(s3_writer, "PART_BYTES", 5 * MIB)
    monkeypatch.setattr(s3_writer, "WAIT_FOR_RIVAL", Backoff(0, 0))
    monkeypatch.setattr(gcs_store, "SECONDS_BETWEEN_WRITES", 0)


@pytest.fixture(scope="session")
def ceph():
    with skipping_if_unavailable(), running_ceph() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    with skipping_if_unavailable(), running_seaweedfs() as server:
        yield server


@pytest.fixture(scope="session")
def gcs_emulator():
    with running_gcs_emulator("bucket") as endpoint:
        yield endpoint


@pytest.fixture
def gcs():
    with running_gcs(seconds_between_writes=0) as fake:
        yield fake


@pytest.fixture
def place(request, tmp_path):
    """The URL and the endpoint of an empty store, of the kind that the test's parameter names."""
    kind, _, variant = request.param.partition("-")
    if kind == "folder":
        return f"file://{tmp_path}/bucket", ""
    if variant == "emulator":
        return f"gs://bucket/{uuid.uuid4().hex}", request.getfixturevalue("gcs_emulator")
    server = request.getfixturevalue(kind)
    bucket = versioned_bucket(server) if variant == "versioned" else server.new_bucket()
    return f"{'gs' if kind == 'gcs' else 's3'}://{bucket}/runs", server.endpoint


@pytest.fixture
def imitation(minio, bucket):
    """Makes a proxy with the given rules. Its `open` opens a store through it, and `direct` goes round it."""
    with ExitStack() as stack:

        def start(*rules):
            proxy = stack.enter_context(imitating(minio, *rules))
            proxy.open = partial(open_store, f"s3://{bucket}/runs", proxy.endpoint)
            proxy.direct = open_store(f"s3://{bucket}/runs", minio.endpoint)
            return proxy

        yield start


@pytest.fixture
def short_burst(monkeypatch):
    monkeypatch.setattr(s3_quick, "BURST_REQUESTS", 3)
    monkeypatch.setattr(s3_quick, "BURST_SECONDS", 3600)
