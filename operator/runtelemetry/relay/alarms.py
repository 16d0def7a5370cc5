"""Lets warnings, errors and tracebacks through a flood, whole, on budgets of their own."""

from runtelemetry.relay.ledger import Ledger
from runtelemetry.relay.limits import TRACEBACK
from runtelemetry.relay.screen import ALARM_SHOWN, Screen
from runtelemetry.relay.shapes import Shape

_MAX_LINES = 4000  # of one alarm. Python's deepest traceback has about 3,000.
# An exception's message may take several lines, and other threads may print in the middle of a traceback.
_SPARE_LINES = 10


class Alarms:
    def __init__(self, ledger: Ledger, screen: Screen) -> None:
        self.spare = 0  # how many more lines that are not indented count as part of the open traceback
        self._ledger = ledger
        self._screen = screen
        self._budget = ledger.alarms[TRACEBACK]
        self._allowed = 0  # how many more lines the open alarm may show

    def sound(self, piece: bytes, shape: Shape) -> None:
        in_traceback = shape.level == TRACEBACK
        if self.spare and (self._allowed or (in_traceback and shape.indented)):
            self.follow(piece, renews=in_traceback or shape.indented)
        elif shape.level < self._ledger.limits.level:
            self._screen.hold_below_level(piece)
        else:
            self._budget = self._ledger.alarms[shape.level]
            self._allowed = _MAX_LINES if self._budget.lines >= 1 else 0
            self.spare = _SPARE_LINES if in_traceback else 0
            self._pass(piece)

    def follow(self, piece: bytes, renews: bool) -> None:
        """A further line of the open alarm."""
        if self.spare:
            self.spare = _SPARE_LINES if renews else self.spare - 1
        self._pass(piece)

    def _pass(self, piece: bytes) -> None:
        if self._allowed:
            # Once begun, an alarm is finished on credit.
            self._allowed -= 1
            self._budget.lines -= 1
            self._screen.show(piece, ALARM_SHOWN)
        else:
            self._screen.hold_over_rate(piece)
