"""When the next line may be shown: by steps and time within a series, and by a rate over all."""

from math import inf

from runtelemetry.relay.limits import Limits


class Budget:
    """A token bucket of lines, or of bytes. It starts full."""

    def __init__(self, least_burst: int) -> None:
        self._least_burst = least_burst
        self._filled_at = -inf
        self.lines = inf

    def refill(self, rate: float, now: float) -> None:
        if rate == inf:
            self.lines = inf
            return
        burst = max(rate, self._least_burst)
        self.lines = burst if self.lines == inf else min(burst, self.lines + rate * (now - self._filled_at))
        self._filled_at = now

    def take(self) -> bool:
        if self.lines < 1:
            return False
        self.lines -= 1
        return True


class Series:
    """The step lines of one framework and rank, or the frames of one bar."""

    __slots__ = ("held", "latest", "lines", "next_at", "next_step", "non_finite", "shown_step")

    def __init__(self) -> None:
        self.held: list[bytes] = []  # the latest record, if it was not shown
        self.lines = 0  # in the latest record
        self.latest = 0
        self.non_finite = 0
        self.shown_step = -1
        self.next_step = 0
        self.next_at = -inf

    def is_due(self, step: int, now: float) -> bool:
        # A new epoch counts from the start again. A rank that merely lags stays above the shown step.
        if step < self.latest and step <= self.shown_step:
            self.next_step = 0
        self.latest = step
        return step >= self.next_step and now >= self.next_at

    def mark_shown(self, limits: Limits, now: float) -> None:
        self.held = []
        self.shown_step = self.latest
        self.next_step = self.latest + limits.steps if limits.steps else 0
        self.next_at = now + limits.seconds


class StepEstimate:
    """Hugging Face's metric lines name no step, so their spacing is worked out from its progress bar.

    The bar's count itself will not do: it goes to stderr at once, while the lines wait in stdout's buffer.
    """

    def __init__(self) -> None:
        self.bar = b"", 0  # the total and the count of the latest bar that has no name
        self._total = b""  # of the bar that the spacing is measured on
        self._first_count = 0
        self._lines = 0  # since that count
        self._spacing = 1
        self._step = 0

    def next(self) -> int:
        total, count = self.bar
        if total != self._total or count < self._first_count or not self._lines:
            self._total, self._first_count, self._lines = total, count, 0
        elif count > self._first_count:
            self._spacing = max(1, round((count - self._first_count) / self._lines))
        self._lines += 1
        self._step += self._spacing
        return self._step
