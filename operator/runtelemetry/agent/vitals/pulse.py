"""Whether steps still come, and at their usual pace. It is pure: each call brings its own time.

It learns the gaps between arrivals and not the time of a step, since writers and pipes hold steps back.
"""

from statistics import median

import msgspec

from runtelemetry.agent.vitals.samples import News

LEAST_STALL_SECONDS = 270  # With a scan's delay, that is within half of NCCL's own ten minutes.
USUAL_GAPS, LONGEST_GAPS = 4, 1.5
UNKNOWN_RHYTHM_SECONDS = 3600
ANNOUNCED_PAUSE_SECONDS = 900
SLOW_FACTOR, SLOW_WINDOWS, WINDOW_SECONDS = 1.4, 5, 60
_MOST_LEARNED_SECONDS = 1800  # A hang that has passed must not excuse the next.
_WRITER_DELAY_SECONDS = 150  # An event file may still bring the steps from before a pause.
_KNOWN_GAPS, _KEPT_GAPS, _KEPT_WINDOWS = 3, 15, 60
_MANY_REPORTS = 10
_SAME_ARRIVAL_SECONDS = 0.5


class Pulse(msgspec.Struct):
    alive_at: float | None = None  # It is None before the first step.
    stepped_at: dict[str, float] = {}  # These two are by source.
    gaps: dict[str, list[float]] = {}
    longest: float = 0
    reports: int = 0
    first_wait: float = 0  # From the trainer's start to its first step.
    announced_at: float | None = None
    over_at: float | None = None  # When the announced pause was said to be over.
    window: tuple[float, int] | None = None  # The time and the step at which it opened.
    paces: list[float] = []  # The seconds for a step, in each window.
    first_pace: float | None = None

    def take(self, source: str, news: News, step: int | None, now: float) -> None:
        if news.stepped or (news.busy and self.alive_at is not None):
            if self.alive_at is not None and self.announced_at is None:
                self.longest = max(self.longest, now - self.alive_at)
            self.alive_at = now
        if news.stepped:
            if (gap := now - self.stepped_at.get(source, now)) > _SAME_ARRIVAL_SECONDS:
                self.gaps[source] = [*self.gaps.get(source, []), gap][-_KEPT_GAPS:]
            self.stepped_at[source] = now
            self.reports += len({each.step for each in news.samples}) or 1
            if step is not None:
                self._pace(step, now)
            if source == "console" or now - (self.announced_at or now) > _WRITER_DELAY_SECONDS:
                self.announced_at = None
        if news.pause == "began":
            self.announced_at, self.over_at = now, None
        elif news.pause and self.announced_at is not None and self.over_at is None:
            self.over_at = now

    @property
    def usual_gap(self) -> float | None:
        return min((median(gaps) for gaps in self.gaps.values() if len(gaps) >= _KNOWN_GAPS), default=None)

    @property
    def seconds_per_step(self) -> float | None:
        return median(self.paces) if self.paces else self.first_pace

    def stall(self, now: float, limit: float | None) -> str:
        """The evidence, if the steps have stopped. A `limit` that a user has set holds as it is."""
        if self.alive_at is None or now - self.alive_at <= (limit or self._limit(self.alive_at)):
            return ""
        usual = f"; they came every {_duration(gap)}" if (gap := self.usual_gap) else ""
        return f"No step for {_duration(now - max(self.stepped_at.values()))}{usual}"

    def slowness(self) -> str:
        earlier, recent = self.paces[:-SLOW_WINDOWS], self.paces[-SLOW_WINDOWS:]
        if len(earlier) < SLOW_WINDOWS or min(recent) < SLOW_FACTOR * median(earlier):
            return ""
        return f"A step takes {median(recent):.3g} s, and took {median(earlier):.3g} s earlier in the run"

    def _limit(self, alive_at: float) -> float:
        usual, longest = self.usual_gap, self.longest
        if usual is None:
            if self.reports < _MANY_REPORTS:
                return max(UNKNOWN_RHYTHM_SECONDS, USUAL_GAPS * longest)
            # So many at once were quick, or else were held back for at most as long as we waited for them.
            usual, longest = longest, 2 * self.first_wait
        learned = min(LONGEST_GAPS * longest, _MOST_LEARNED_SECONDS)
        limit = max(LEAST_STALL_SECONDS, USUAL_GAPS * usual, learned)
        if self.announced_at is None:
            return limit
        lasted = ANNOUNCED_PAUSE_SECONDS if self.over_at is None else self.over_at - alive_at + limit
        return max(limit, min(lasted, ANNOUNCED_PAUSE_SECONDS))

    def _pace(self, step: int, now: float) -> None:
        opened_at, first = self.window or (now, step)
        if self.window is None or step < first:
            self.window = now, step
        elif step > first and now - opened_at > _SAME_ARRIVAL_SECONDS:
            self.first_pace = (now - opened_at) / (step - first)
            if now - opened_at >= WINDOW_SECONDS:
                self.paces, self.window = [*self.paces, self.first_pace][-_KEPT_WINDOWS:], (now, step)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
