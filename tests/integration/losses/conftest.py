"""Ordinary things that trainers do to their files, under the default settings."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from runtelemetry.contract.exclusions import DEFAULT_EXCLUSIONS
from runtelemetry.contract.settings import Identity, Interval, Settings, Storage
from runtelemetry.errors import ServiceError
from runtelemetry.stores.folder import FolderStore
from testkit.event_files import TensorBoard
from testkit.pod import Pod


class Bucket:
    """A pod's folder in a store that a test can take down."""

    def __init__(self, root, monkeypatch):
        self.root, self.folder, self.down, self.calls = root, root / "rank-0", False, []
        for name in ("upload", "append", "head", "list", "get", "delete", "tidy"):
            monkeypatch.setattr(FolderStore, name, self._guarded(getattr(FolderStore, name)))

    def _guarded(self, method):
        def call(*arguments, **options):
            if self.down:
                raise ServiceError("the store is down")
            self.calls.append(method.__name__)
            return method(*arguments, **options)

        return call

    def steps(self, tag="loss", run=""):
        return TensorBoard(str(self.folder / run)).steps(tag)

    def files(self):
        paths = (path for path in sorted(self.root.rglob("*")) if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths
                if path.is_relative_to(self.folder) and "_runtelemetry" not in path.parts}  # fmt: skip

    def empty(self):
        shutil.rmtree(self.root)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    return Bucket(tmp_path / "bucket", monkeypatch)


@pytest.fixture
def new_pod(tmp_path, logs, bucket):
    pods = []

    def make(name="pod", steps=0, rank=0, world_size=1, **changes):
        settings = Settings(
            Identity("team", "run", rank, world_size, kind="Job", pod=name, pod_uid=name),
            (str(logs),),
            DEFAULT_EXCLUSIONS,
            storage=Storage(f"file://{bucket.root}", "rank-{rank}", interval=Interval(steps=steps)),
            state_dir=str(Path(tmp_path, name)),
        )
        pods.append(Pod(replace(settings, **changes), hostname=name))
        return pods[-1]

    yield make
    for pod in pods:
        pod.kill()
