"""The one rule for how long to wait before trying again."""

import random
from typing import NamedTuple

_MOST_DOUBLINGS = 32


class Backoff(NamedTuple):
    """Pauses that double from `first` to `longest` seconds."""

    first: float
    longest: float
    jitter: float = 0.5  # The part of a pause that is left to chance, so that a job's pods drift apart.

    def pause(self, tries: int) -> float:
        """The seconds to wait after this many tries in a row, counted from one."""
        seconds = min(self.longest, self.first * 2.0 ** min(tries - 1, _MOST_DOUBLINGS))
        return seconds * (1 - self.jitter * random.random())
