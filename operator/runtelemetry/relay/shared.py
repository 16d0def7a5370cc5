"""What both streams share: the limits, the clock, the budgets, and the counts of what was held back."""

from collections import deque
from math import inf

from runtelemetry.relay.failure import REPLAYED_LINES, LastErrors
from runtelemetry.relay.judge import Shapes
from runtelemetry.relay.limits import ERROR, TRACEBACK, WARNING, Limits
from runtelemetry.relay.pacing import Budget, StepEstimate
from runtelemetry.relay.shapes import TO_SHAPE, Shape

SUMMARY_SECONDS = 30
ALARM_BURST_LINES = 1000
DETAIL_BURST_LINES = 500
LEAST_BURST_BYTES = 1024
ALARM_BURST_BYTES = 256 * 1024


class Shared:
    def __init__(self, limits: Limits, now: float) -> None:
        self.limits = limits
        self.now = now
        self.shapes = Shapes()
        self.step_estimate = StepEstimate()
        self.ordinary = Budget(least_burst=1)
        # Each level has a budget, so that a flood of warnings cannot crowd out a traceback.
        self.alarms = {level: Budget(ALARM_BURST_LINES) for level in (WARNING, ERROR, TRACEBACK)}
        self.details = Budget(DETAIL_BURST_LINES)  # for what may belong to an alarm, and for rare alarms
        self.counts_bytes = False
        self.ordinary_bytes, self.alarm_bytes = Budget(LEAST_BURST_BYTES), Budget(ALARM_BURST_BYTES)
        self.last_errors = LastErrors()
        self.recent: deque[bytes] = deque(maxlen=REPLAYED_LINES)  # held lines; never frames
        self.by_interval = self.by_level = self.by_rate = self.frames = 0
        self.cut_lines = self.held_bytes = 0  # by the limit on bytes
        self.has_held = False  # as of the latest summary
        self._summed_at = now

    def advance(self, now: float) -> None:
        self.now = now
        for budget in (self.ordinary, self.details, *self.alarms.values()):
            budget.refill(self.limits.lines_per_second, now)
        self.counts_bytes = self.limits.bytes_per_second < inf
        for budget in (self.ordinary_bytes, self.alarm_bytes) if self.counts_bytes else ():
            budget.refill(self.limits.bytes_per_second, now)

    def shape_of(self, piece: bytes) -> Shape:
        return self.shapes[piece.translate(TO_SHAPE)]

    def summary_is_due(self) -> bool:
        return self.now - self._summed_at >= SUMMARY_SECONDS

    def take_summary(self) -> str:
        """What was held back since the last summary, if anything."""
        counts = {
            "by logInterval": self.by_interval,
            "below the level": self.by_level,
            "over the rate limit": self.by_rate,
            "cut short": self.cut_lines,
            "progress frames": self.frames,
        }
        self.by_interval = self.by_level = self.by_rate = self.frames = self.cut_lines = 0
        held_bytes, self.held_bytes = self.held_bytes, 0
        self._summed_at = self.now
        reasons = ", ".join(f"{count} {reason}" for reason, count in counts.items() if count > 0)
        if not (reasons or held_bytes):
            return ""
        self.has_held = True
        total = sum(counts.values())
        lines = [f"{total} line{'s' * (total != 1)} ({reasons})"] if reasons else []
        size = [f"{held_bytes} bytes over bytesPerSecond"] if held_bytes else []
        return f"held back {', '.join(lines + size)}"
