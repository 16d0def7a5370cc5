import pytest

from runtelemetry.contract.names import VERTEX_ENDPOINT_VARIABLE
from runtelemetry.contract.settings import Identity, Settings, Vertex
from testkit.fakes.gcs import running_gcs
from testkit.fakes.vertex import PROJECT, REGION, FakeVertex
from testkit.pod import SinkPod


@pytest.fixture
def fake(monkeypatch):
    with FakeVertex() as fake:
        monkeypatch.setenv(VERTEX_ENDPOINT_VARIABLE, fake.endpoint)
        yield fake


@pytest.fixture
def gcs(fake, monkeypatch):
    with running_gcs(seconds_between_writes=0) as gcs:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.endpoint)
        fake.tensorboard.blob_prefix = gcs.new_bucket()
        yield gcs


@pytest.fixture
def start_pod(fake, logs, tmp_path):
    """Starting the same pod again is a restart of its agent."""

    def start(name="pod", *, rank=0, run_name="llama", settings=(), **vertex):
        if "tensorboard" not in vertex:
            existing = fake.instances()
            vertex["tensorboard"] = existing[0].name.split("/")[-1] if existing else fake.add_instance()
        return SinkPod(
            Settings(
                Identity("research", run_name, rank),
                (str(logs),),
                vertex=Vertex(PROJECT, REGION, **{"experiment": "{run_name}", **vertex}),
                state_dir=str(tmp_path / name),
                **dict(settings),
            ),
            "vertex",
        )

    return start
