import os
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from runtelemetry.contract.settings import ArtifactRule, Identity, Settings, Storage
from runtelemetry.stores import open_store
from testkit.fakes.gcs import running_gcs
from testkit.pod import SinkPod


class Watched:
    """A real store whose calls are listed, and can be preceded or replaced by a test's own function."""

    def __init__(self, store):
        self.real, self.calls, self.instead = store, [], {}

    def __getattr__(self, method):
        def call(*arguments, **options):
            if method not in ("keeps_overwritten", "notes", "requests", "put"):  # The last is for the record.
                self.calls.append((method, *arguments))
            return self.instead.get(method, getattr(self.real, method))(*arguments, **options)

        return call

    def objects(self):
        keys = [stored.key for stored in self.real.list() if "_runtelemetry/" not in stored.key]
        return {key: self.real.get(key) for key in keys}


class Pod(SinkPod):
    def __init__(self, folder, storage, identity):
        (folder / "telemetry").mkdir(parents=True)
        paths, state = (str(folder / "telemetry"),), str(folder / "state")
        super().__init__(
            Settings(identity, paths, ("*.ckpt",), storage=storage, state_dir=state), "artifacts"
        )

    def restart(self, **changes):
        super().restart(replace(self.settings, **changes))

    def write(self, name, data, mode="wb"):
        path = Path(self.folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(data)
        os.utime(path, ns=(time.time_ns(),) * 2)  # finer than the kernel's clock, so each write shows
        return path

    def settle(self):
        """One scan sees a change, and by the next the file has stayed the same for long enough."""
        self.flush()
        return self.flush()


@pytest.fixture
def gcs():
    with running_gcs(seconds_between_writes=0.002) as fake:
        yield fake


@pytest.fixture(params=["file", "s3", "gs"])
def place(request, tmp_path, monkeypatch):
    if request.param == "gs":
        monkeypatch.setattr("runtelemetry.stores.gcs.SECONDS_BETWEEN_WRITES", 0.002)
        gcs = request.getfixturevalue("gcs")
        return f"gs://{gcs.new_bucket(soft_delete_seconds=0)}", gcs.endpoint
    if request.param == "file":
        return f"file://{tmp_path}/bucket", ""
    minio = request.getfixturevalue("minio")
    return f"s3://{minio.new_bucket()}", minio.endpoint


@pytest.fixture
def store(place, monkeypatch):
    watched = Watched(open_store(*place))
    monkeypatch.setattr("runtelemetry.agent.process.pod_store.pod_store", lambda *_: watched)
    return watched


@pytest.fixture
def new_pod(place, store, tmp_path):
    def make(name="pod", rules=(), **identity):
        rules = tuple(ArtifactRule(*rule) for rule in rules)
        storage = Storage(place[0], "{run_name}/rank-{rank}", place[1], artifacts=rules)
        return Pod(tmp_path / name, storage, Identity("ns", "r1", pod=name, pod_uid=name, **identity))

    return make
