"""What both streams share: the budgets, and the account of what was held back."""

from collections import deque

from runtelemetry.relay.limits import ERROR, TRACEBACK, WARNING, Limits
from runtelemetry.relay.pacing import Budget, StepEstimate
from runtelemetry.relay.shapes import JUDGED_BYTES, Shapes

REPLAYED_LINES = 50
SUMMARY_SECONDS = 30
ALARM_BURST_LINES = 1000


def notice(text: str) -> bytes:
    return f"[runtelemetry] {text}\n".encode(errors="replace")


def _lines(count: int) -> str:
    return "1 line" if count == 1 else f"{count} lines"


class Ledger:
    def __init__(self, limits: Limits, now: float) -> None:
        self.limits = limits
        self.now = now
        self.shapes = Shapes()
        self.step_estimate = StepEstimate()
        self.ordinary = Budget(least_burst=1)
        # One each, so that a flood of warnings cannot crowd out a traceback.
        self.alarms = {level: Budget(ALARM_BURST_LINES) for level in (WARNING, ERROR, TRACEBACK)}
        self.recent: deque[bytes] = deque(maxlen=REPLAYED_LINES)  # held lines; never frames
        self.by_interval = self.by_level = self.by_rate = self.frames = 0
        self._summed_at = now

    def advance(self, now: float) -> None:
        self.now = now
        for budget in (self.ordinary, *self.alarms.values()):
            budget.refill(self.limits.lines_per_second, now)

    def summary_is_due(self) -> bool:
        return self.now - self._summed_at >= SUMMARY_SECONDS

    def summary(self, archived: bool) -> bytes:
        """What was held back since the last summary."""
        counts = {
            "by logInterval": self.by_interval,
            "below the level": self.by_level,
            "over the rate limit": self.by_rate,
            "progress frames": self.frames,
        }
        self.by_interval = self.by_level = self.by_rate = self.frames = 0
        self._summed_at = self.now
        reasons = ", ".join(f"{count} {reason}" for reason, count in counts.items() if count > 0)
        if not reasons:
            return b""
        where = "; the whole console is archived in storage" if archived else ""
        return notice(f"held back {_lines(sum(counts.values()))} ({reasons}){where}")

    def replay(self, shown_since: list[bytes]) -> bytes:
        """The last lines that were held back, for a trainer that has failed."""
        lines = [line for line in self.recent if line not in shown_since]
        if not lines:
            return b""
        marked = (b"[runtelemetry] held back: %s\n" % line[:JUDGED_BYTES].rstrip() for line in lines)
        return notice("the trainer failed; here is the end of what was held back") + b"".join(marked)
