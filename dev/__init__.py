"""What the tests, the demo and the benchmarks run on: real servers, started for the occasion."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "runtelemetry"


class UnavailableError(Exception):
    """This machine cannot provide something. The message says what is missing."""


@contextmanager
def exclusively(name: str) -> Iterator[None]:
    """Keep other processes from filling the same part of the cache at once."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
