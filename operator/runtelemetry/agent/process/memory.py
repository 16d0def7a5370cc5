"""Keeps the agent's memory near what it uses. Only glibc has these calls, and only it needs them."""

import ctypes
import gc
from contextlib import suppress

_OBJECTS_BETWEEN_COLLECTIONS = 15_000
_M_ARENA_MAX = -8

_libc = ctypes.CDLL(None)


def tune() -> None:
    # A batch makes thousands of small tuples, which the collector would otherwise walk again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # glibc gives each thread a heap of its own, and what one has freed is then of no use to the next.
    with suppress(AttributeError):
        _libc.mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    """glibc would otherwise keep what a burst of uploads has freed, for the rest of the run."""
    with suppress(AttributeError):
        _libc.malloc_trim(0)
