"""`logInterval`, for any kind of point."""

from typing import Generic, TypeVar

import msgspec

from runtelemetry.contract.settings import Interval

# Series past this many are not thinned, which bounds the memory that the held points take.
MAX_SERIES = 20_000

T = TypeVar("T")


class Series(msgspec.Struct, Generic[T], frozen=True, array_like=True):
    kept_step: int
    kept_time: float
    step: int  # these describe the latest point, kept or not
    finite: bool
    held: T | None = None  # that point, if it was not kept: it may turn out to be the last


class Thinner(Generic[T]):
    """Keeps a point once its series has advanced by the interval since the last one kept.

    `step % n` would keep nothing from a trainer that logs steps 1, 11, 21. Also kept: the first point, the
    last, those on both sides of a step that goes back, and each turn to or from a non-finite value.

    `series` is all the state, and its values are immutable: save it with the cursor, and give `Thinner` a
    copy to try a batch that may have to be read again.
    """

    def __init__(self, interval: Interval, series: dict[str, Series[T]] | None = None) -> None:
        self.series = {} if series is None else series
        self._interval = interval
        self._thinned = 0

    def offer(self, name: str, step: int, seconds: float, finite: bool, point: T) -> tuple[T, ...]:
        """The points to send now. `seconds` is the point's own time, so a backlog thins like live data."""
        old = self.series.get(name)
        if old is None:
            if len(self.series) < MAX_SERIES:
                self.series[name] = Series(step, seconds, step, finite)
            return (point,)
        turned = step < old.step or finite != old.finite
        # By distance, so that a clock which was set back does not silence the series.
        waited = abs(seconds - old.kept_time)
        due = step - old.kept_step >= self._interval.steps and not waited < self._interval.seconds
        if turned or due:
            self.series[name] = Series(step, seconds, step, finite)
        else:
            self.series[name] = Series(old.kept_step, old.kept_time, step, finite, point)
        if old.held is not None:
            if step < old.step:
                return (old.held, point)
            self._thinned += 1
        return (point,) if turned or due else ()

    def release(self) -> list[T]:
        """Each series' last point, where it was held back. Call this when draining."""
        points = []
        for name, old in self.series.items():
            if old.held is not None:
                points.append(old.held)
                self.series[name] = Series(old.step, old.kept_time, old.step, old.finite)
        return points

    def take_thinned(self) -> int:
        """How many points have been left out for good since the last call, for `Tally.skipped`."""
        thinned, self._thinned = self._thinned, 0
        return thinned
