"""One real node, with MinIO and the chart, for the whole session. Each test runs on its network.

To skip the start-up while you work on a test, run `python -m dev.node up` once and set NODE_DIR for both.
"""

import os
from contextlib import nullcontext

import pytest

from dev.node import FOLDER_VARIABLE, Node, running_node
from dev.node.release import install_release
from dev.node.team import Team
from testkit import skipping_if_unavailable


def pytest_itemcollected(item):
    # Only the test is timed: the session's set-up may include a first build of the image.
    item.add_marker(pytest.mark.timeout(600, func_only=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call":
        for name, value in item.funcargs.items():
            if hasattr(value, "describe"):
                report.sections.append((name, value.describe()))
    return report


@pytest.fixture(scope="session")
def node():
    reuse = FOLDER_VARIABLE in os.environ and Node.chosen().pid
    with skipping_if_unavailable(), nullcontext(Node.chosen()) if reuse else running_node() as node:
        yield node


@pytest.fixture(scope="session")
def release(node):
    return install_release(node)


@pytest.fixture(autouse=True)
def _on_the_nodes_network(node, release):
    with node.network():
        yield


@pytest.fixture
def team(node, release):
    team = Team(release, node.minio, node.cluster.new_namespace(), node.minio.new_bucket())
    yield team
    team.leave()


@pytest.fixture
def changed_release(release):
    """For a test that scales, upgrades or uninstalls the operator: it is put back afterwards."""
    yield release
    release.install()
