"""The two stages of stopping: a last flush, and then the deadline."""

import threading


class OutOfTimeError(Exception):
    """The last flush ran past its deadline."""


class Stop:
    def __init__(self) -> None:
        self._draining = threading.Event()
        self._expired = threading.Event()

    @property
    def draining(self) -> bool:
        """Whether the trainer is done and the last scan is in: nothing more is worth waiting for."""
        return self._draining.is_set()

    @property
    def expired(self) -> bool:
        return self._expired.is_set()

    def drain(self) -> None:
        self._draining.set()

    def expire(self) -> None:
        self._draining.set()
        self._expired.set()

    def check(self) -> None:
        """Call this between the pieces of a long job, so that it can clean up before the agent exits."""
        if self.expired:
            raise OutOfTimeError("the time for the last flush ran out")

    def sleep(self, seconds: float) -> None:
        """`time.sleep`, except that the deadline ends it with `OutOfTimeError`."""
        self._expired.wait(seconds)
        self.check()
