from dataclasses import dataclass

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage import Client

from dev.gcs_emulator import running_gcs_emulator
from dev.processes import free_port
from runtelemetry.stores import gcs as gcs_store
from runtelemetry.stores import open_store
from testkit.buckets import event_objects, event_pod, versioned_bucket
from testkit.fakes.gcs import running_gcs
from testkit.proxy import proxying


@dataclass
class Place:
    """A prefix in a new bucket, and a volume to watch."""

    kind: str
    url: str
    endpoint: str
    folder: object

    @property
    def store(self):
        return open_store(self.url, self.endpoint)

    @property
    def volume(self):
        return self.folder / "volume"

    def pod(self, name="llama-0", volume=None, endpoint=None, **others):
        watched = volume or self.volume
        return event_pod(self.url, endpoint or self.endpoint, watched, self.folder / name, pod=name, **others)

    def objects(self, **where):
        return event_objects(self.url, self.endpoint, **where)


@pytest.fixture(scope="session")
def gcs_emulator():
    with running_gcs_emulator("bucket") as endpoint:
        yield endpoint


@pytest.fixture
def new_place(request, tmp_path, monkeypatch):
    """By kind. GCS's one write a second is scaled down, in the fake and in the store alike."""

    def new(kind):
        if kind == "folder":
            return Place(kind, f"file://{tmp_path}/bucket", "", tmp_path)
        if kind.startswith("s3"):
            minio = request.getfixturevalue("minio")
            name = versioned_bucket(minio) if kind == "s3-versioned" else minio.new_bucket()
            return Place(kind, f"s3://{name}/runs", minio.endpoint, tmp_path)
        monkeypatch.setattr(gcs_store, "SECONDS_BETWEEN_WRITES", 0.002)
        if kind == "gcs-fake":
            fake = request.getfixturevalue("gcs")
            return Place(kind, f"gs://{fake.new_bucket()}/runs", fake.endpoint, tmp_path)
        endpoint, name = request.getfixturevalue("gcs_emulator"), f"bucket-{free_port()}-{id(tmp_path)}"
        Client("project", AnonymousCredentials(), client_options={"api_endpoint": endpoint}).create_bucket(
            name
        )
        return Place(kind, f"gs://{name}/runs", endpoint, tmp_path)

    return new


@pytest.fixture(params=["folder", "s3", "s3-versioned", "gcs-fake", "gcs-emulator"])
def place(request, new_place):
    return new_place(request.param)


@pytest.fixture
def gcs():
    with running_gcs(seconds_between_writes=0.002) as fake:
        yield fake


@pytest.fixture
def s3(new_place):
    return new_place("s3")


@pytest.fixture
def proxy(minio):
    with proxying(minio.endpoint) as proxy:
        yield proxy
