import pytest

from runtelemetry.agent.process.agent import Agent
from runtelemetry.contract.settings import Identity, Settings, Storage


@pytest.fixture
def watched(tmp_path):
    (tmp_path / "watched").mkdir()
    return tmp_path / "watched"


@pytest.fixture
def settings_with(tmp_path, watched):
    """A pod that writes to the folder `bucket`, unless told otherwise."""

    def make(**changes):
        identity = changes.pop("identity", Identity("team", "run", pod="pod", pod_uid="uid"))
        usual = {
            "flush_seconds": 0.05,
            "grace_seconds": 120,
            "storage": Storage(f"file://{tmp_path}/bucket", "rank-{rank}"),
            "state_dir": str(tmp_path / "state" / identity.pod),
            "console_dir": str(tmp_path / "console"),
        }
        return Settings(identity, (str(watched),), **usual | changes)

    return make


@pytest.fixture
def start():
    agents = []

    def start(settings, **options):
        agents.append(Agent(settings, **options))
        agents[-1].start()
        return agents[-1]

    yield start
    for agent in agents:
        if not agent.record().final:
            agent.give_up()
            agent.drain()
