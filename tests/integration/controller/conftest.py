import pytest

from dev.control_plane import running_api_server
from testkit import skipping_if_unavailable
from testkit.controller import Controller


@pytest.fixture(scope="package")
def cluster():
    """Not the session's API server: a controller acts on whatever other tests have left there."""
    with skipping_if_unavailable(), running_api_server() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def stopped_controller(cluster, tmp_path_factory):
    return Controller(cluster, tmp_path_factory.mktemp("controller"))


@pytest.fixture(scope="module")
def controller(stopped_controller):
    with stopped_controller.running():
        yield stopped_controller
    log = stopped_controller.log.read_text()
    assert "Traceback" not in log
    assert "is forbidden" not in log


@pytest.fixture
def namespace(cluster):
    return cluster.new_namespace()
