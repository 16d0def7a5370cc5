"""The agent's clock, and the two stages of its stopping: a last flush, and then the deadline."""

import math
import threading
import time


class Clock:
    """The only source of time in the agent, so that a test can bring its own."""

    def now(self) -> float:
        """Seconds that never go back."""
        return time.monotonic()

    def wall(self) -> float:
        """Seconds since the epoch."""
        return time.time()

    def sleep(self, seconds: float, until: threading.Event) -> None:
        until.wait(seconds)


class OutOfTimeError(Exception):
    """The last flush ran past its deadline."""


class Stop:
    def __init__(self, clock: Clock) -> None:
        self.draining = False  # The trainer is done and the last scan is in, so nothing is worth waiting for.
        self.deadline = math.inf
        self.clock = clock
        self._expired = threading.Event()

    @property
    def expired(self) -> bool:
        return self._expired.is_set() or self.clock.now() >= self.deadline

    def expire(self) -> None:
        self.draining = True
        self._expired.set()

    def check(self) -> None:
        """Call this between the steps of a long job, so that it can clean up before the agent exits."""
        if self.expired:
            raise OutOfTimeError("the time for the last flush ran out")

    def sleep(self, seconds: float) -> None:
        """Wait, unless the deadline comes first and ends the wait with `OutOfTimeError`."""
        self.clock.sleep(seconds, self._expired)
        self.check()
