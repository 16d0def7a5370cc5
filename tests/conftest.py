"""The tiers are folders: unit needs nothing, integration starts real servers on loopback, e2e runs pods
on a real node, and heavy needs the training frameworks and runs only when it is named."""

import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dev.control_plane import running_api_server
from dev.environment import safe_environment
from dev.minio import running_minio
from dev.tools import tool as install_tool
from testkit import skipping_if_unavailable

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_configure(config):
    stack = ExitStack()
    stack.enter_context(safe_environment())
    config.add_cleanup(stack.close)
    # A shell's `&` and nohup have these ignored, and children would inherit that. A handler is not inherited.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_ignore_collect(collection_path):
    # pytest does not ask about a path that is named on the command line.
    return collection_path == Path(__file__).with_name("heavy") or None


def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        terminalreporter.write_sep("!", f"{len(skipped)} TESTS DID NOT RUN", yellow=True, bold=True)


@pytest.fixture(scope="session")
def tool():
    """`tool("promtool")` is that program's path."""

    def find(name):
        with skipping_if_unavailable():
            return install_tool(name)

    return find


@pytest.fixture(scope="session")
def minio():
    with skipping_if_unavailable(), running_minio() as server:
        yield server


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()


@pytest.fixture(scope="session")
def api_server():
    """Shared by the session: work in `new_namespace()`, and remove cluster-wide objects afterwards."""
    with skipping_if_unavailable(), running_api_server() as cluster:
        yield cluster
