import json
from pathlib import Path

import pytest

from runtelemetry.agent.sinks import cloud_logging
from runtelemetry.contract import names
from runtelemetry.contract.settings import CloudLogging, Identity, Settings
from runtelemetry.quota.allowance import Allowance
from testkit.fakes.agent import Surroundings
from testkit.fakes.cloud_logging import FakeCloudLogging


class Pod:
    """The sink with the real scan and limiters, on a clock that only `flush` moves."""

    def __init__(self, settings):
        self.settings, self.folder, self.now = settings, Path(settings.paths[0]), 0
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        self.restart()

    def restart(self):
        self.surroundings = Surroundings(self.settings, "cloudLogging")
        self.allowance = Allowance(self.settings, lambda: self.now)
        object.__setattr__(self.surroundings.context, "allowance", self.allowance)
        self.sink = cloud_logging.create(self.surroundings.context)

    def write(self, data, name="logs/train.jsonl", mode="ab"):
        """Bytes as they are, or objects as lines."""
        if not isinstance(data, bytes):
            data = "".join(json.dumps(fields) + "\n" for fields in data).encode()
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(data)
        return path

    def flush(self, after_seconds=0):
        self.now += after_seconds
        self.surroundings.rescan()
        self.sink.flush()
        return self.surroundings.record()

    def drain(self):
        self.surroundings.drain()
        return self.flush()


@pytest.fixture
def fake(monkeypatch):
    with FakeCloudLogging() as server:
        monkeypatch.setenv(names.LOGGING_ENDPOINT_VARIABLE, server.endpoint)
        yield server


@pytest.fixture
def new_pod(fake, tmp_path):
    def make(name="pod-0", container="trainer", project="proj", **options):
        return Pod(
            Settings(
                Identity("research", "llama", pod=name, pod_uid=name),
                (str(tmp_path / "telemetry"),),
                cloud_logging=CloudLogging(
                    project, cluster_name="c1", cluster_location="us-east5", **options
                ),
                container=container,
                state_dir=str(tmp_path / name / "state"),
                console_dir=str(tmp_path / name / "console"),
            )
        )

    return make
