import json
from pathlib import Path

import pytest

from runtelemetry.contract import names
from runtelemetry.contract.settings import CloudLogging, Identity, Settings
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.pod import SinkPod


class Pod(SinkPod):
    def __init__(self, settings):
        Path(settings.paths[0], "logs").mkdir(parents=True, exist_ok=True)
        super().__init__(settings, "cloudLogging")

    def write(self, data, name="logs/train.jsonl", mode="ab"):
        """Bytes as they are, or objects as lines."""
        if not isinstance(data, bytes):
            data = "".join(json.dumps(fields) + "\n" for fields in data).encode()
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(data)
        return path


@pytest.fixture
def fake(monkeypatch):
    with FakeCloudLogging() as server:
        monkeypatch.setenv(names.LOGGING_ENDPOINT_VARIABLE, server.endpoint)
        yield server


@pytest.fixture
def new_pod(fake, tmp_path):
    def make(name="pod-0", container="trainer", project="proj", flush_seconds=0.5, **options):
        return Pod(
            Settings(
                Identity("research", "llama", pod=name, pod_uid=name),
                (str(tmp_path / "telemetry"),),
                cloud_logging=CloudLogging(
                    project, cluster_name="c1", cluster_location="us-east5", **options
                ),
                flush_seconds=flush_seconds,
                container=container,
                state_dir=str(tmp_path / name / "state"),
                console_dir=str(tmp_path / name / "console"),
            )
        )

    return make
