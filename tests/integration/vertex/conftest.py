import pytest

from runtelemetry.agent.sinks.vertex import calls, create
from runtelemetry.contract.names import VERTEX_ENDPOINT_VARIABLE
from runtelemetry.contract.settings import Identity, Settings, Vertex
from testkit.fakes.agent import Surroundings
from testkit.fakes.gcs import running_gcs
from testkit.fakes.vertex import PROJECT, REGION, FakeVertex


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
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


class Pod(Surroundings):
    def __init__(self, settings):
        super().__init__(settings, "vertex")
        self.sink = create(self.context)

    def flush(self):
        self.rescan()
        return self.sink.flush()

    def finish(self):
        self.drain()
        self.sink.flush()
        return self.record()


@pytest.fixture
def start_pod(fake, logs, tmp_path, monkeypatch):
    """Starting the same pod again is a restart of its agent."""
    monkeypatch.setattr(calls, "FIRST_PAUSE_SECONDS", 0)

    def start(name="pod", *, rank=0, run_name="llama", settings=(), **vertex):
        if "tensorboard" not in vertex:
            existing = fake.instances()
            vertex["tensorboard"] = existing[0].name.split("/")[-1] if existing else fake.add_instance()
        return Pod(
            Settings(
                Identity("research", run_name, rank),
                (str(logs),),
                vertex=Vertex(PROJECT, REGION, **{"experiment": "{run_name}", **vertex}),
                state_dir=str(tmp_path / name),
                **dict(settings),
            )
        )

    return start
