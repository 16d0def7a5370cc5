"""Lets warnings, errors and stacks through a flood, whole, on budgets of their own.

Nothing marks where an error's text ends. So an alarm stays open for a while, and the lines that come
meanwhile count as its details unless they are known to belong to a flood.
"""

from runtelemetry.relay.limits import ERROR, TRACEBACK, WARNING
from runtelemetry.relay.screen import ALARM_SHOWN, Screen
from runtelemetry.relay.shapes import BLANK, Shape
from runtelemetry.relay.shared import Shared

_OPEN_SECONDS = 5
_MAX_LINES = 4000  # of one alarm. Python's deepest traceback has about 3,000.
_MAX_DETAILS = 100  # lines that are not indented, after each line that is known to be an alarm's
_MAX_ALIKE = 32  # lines of one shape after an alarm. Any more are the start of a flood.
_NEAR_LINES = 10  # how many lines after a stack are paid from its budget
FLOOD_REPEATS = 8  # A shape that was held back so often is known to be a flood.
_SOURCE_LINES = 4  # that may follow each known line of a stack
_MAX_SOURCE_LINES = 256  # that may be awaited at once, from many ranks


class Alarms:
    def __init__(self, shared: Shared, screen: Screen) -> None:
        self.is_open = False
        self.in_stack = False
        self._shared = shared
        self._screen = screen
        self._opened_at = self._stack_at = 0.0
        self._level = WARNING  # of the latest alarm
        self._credit = 0  # how many more indented lines the latest alarm may show
        self._stack_credit = 0
        self._details = 0
        self._near = 0
        self._source_lines = 0
        self._asked: dict[Shape, int] = {}  # how often each shape has come since the latest alarm

    def tick(self) -> None:
        if self._shared.now - self._opened_at > _OPEN_SECONDS:
            self.is_open = False
        if self._shared.now - self._stack_at > _OPEN_SECONDS:
            self.in_stack = False
            self._source_lines = self._stack_credit = self._near = 0

    def sound(self, piece: bytes, shape: Shape) -> None:
        if shape.level < self._shared.limits.level and not self._near:
            self._screen.hold_below_level(piece)
        elif self.admit(piece, shape):
            self._screen.show(piece, ALARM_SHOWN)
        else:
            self._screen.hold_over_rate(piece)

    def admit(self, piece: bytes, shape: Shape) -> bool:
        """Open an alarm, and say whether this line of it can be paid for."""
        shared, level = self._shared, shape.level
        self.is_open, self._opened_at, self._level = True, shared.now, level
        if level == TRACEBACK:
            self.in_stack, self._stack_at, self._near = True, shared.now, _NEAR_LINES
            self._source_lines = min(self._source_lines + _SOURCE_LINES, _MAX_SOURCE_LINES)
            admitted = self._charge_stack()
        else:
            if level == ERROR:
                shared.last_errors.add(piece, shape.raises)
            admitted = self._charge_near() or shared.alarms[level].take()
        # A flood of one error must not crowd out another.
        admitted = admitted or (shape.repeats < FLOOD_REPEATS and shared.details.take())
        shape.repeats += shape.remembered
        self._credit, self._details = (_MAX_LINES, _MAX_DETAILS) if admitted else (0, 0)
        self._asked.clear()
        return admitted

    def takes(self, piece: bytes, shape: Shape) -> bool:
        """Show a line as part of the open alarm, if it may be one. The caller has ruled out known floods."""
        if shape.remembered and len(self._asked) < _MAX_LINES:
            asked = self._asked[shape] = self._asked.get(shape, 0) + 1
            if asked > _MAX_ALIKE:
                return False
        if (shape.indented or shape.has_gap) and self.is_stack_line(shape):
            self._near, self._source_lines = _NEAR_LINES, max(0, self._source_lines - 1)
            taken = self._charge_stack() or self._shared.details.take()
        elif shape.indented and self._screen.previous == ALARM_SHOWN and self._credit:
            self._credit -= 1
            self._shared.alarms[self._level].lines -= 1
            taken = True
        elif self._details and not shape.level and (self._near or self._shared.details.lines >= 1):
            taken = self._takes_detail(piece, shape)
        else:
            return False
        if taken:
            self._screen.show(piece, ALARM_SHOWN)
        return taken

    def is_stack_line(self, shape: Shape) -> bool:
        # Behind a prefix that we do not know, a line of source still has its four blanks.
        return self.in_stack and (shape.indented or (shape.has_gap and self._source_lines > 0))

    @property
    def is_error(self) -> bool:
        return self.is_open and (self.in_stack or self._level >= ERROR)

    def _takes_detail(self, piece: bytes, shape: Shape) -> bool:
        if self._near == _NEAR_LINES and shape.kind != BLANK:
            self._shared.last_errors.add(piece, raises=True)  # An exception can have any name.
        self._details -= 1
        shared = self._shared
        return self._charge_near() or shared.ordinary.take() or shared.details.take()

    def _charge_near(self) -> bool:
        if not self._near:
            return False
        self._near -= 1
        return self._charge_stack()

    def _charge_stack(self) -> bool:
        """Once begun, a stack is finished on credit."""
        budget = self._shared.alarms[TRACEBACK]
        if not self._stack_credit:
            if budget.lines < 1:
                return False
            self._stack_credit = _MAX_LINES
        self._stack_credit -= 1
        budget.lines -= 1
        return True
