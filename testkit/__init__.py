"""What the tests, the benchmarks and the fuzzers share. It builds on `dev`, and imports none of them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dev import UnavailableError
from dev.processes import free_port, wait_for

__all__ = ["free_port", "skipping_if_unavailable", "wait_for"]


@contextmanager
def skipping_if_unavailable() -> Iterator[None]:
    """What this machine cannot provide skips a test, but CI must run everything."""
    import pytest  # The frameworks' own environment uses the fakes, and has no pytest.

    try:
        yield
    except UnavailableError as error:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI=true, so nothing may be skipped: {error}", pytrace=False)
        pytest.skip(f"NOT TESTED: {error}")
