"""Turns the frames of progress bars into a few whole lines."""

from math import inf

from runtelemetry.relay.ledger import Ledger
from runtelemetry.relay.limits import WARNING
from runtelemetry.relay.pacing import Series
from runtelemetry.relay.screen import Screen
from runtelemetry.relay.shapes import Shape


class _Row:
    """One row of a terminal. As there, a frame overwrites the one before, whichever bar drew it."""

    __slots__ = ("closed", "finished", "frame", "next_at", "series", "shown")

    def __init__(self, progress_seconds: float) -> None:
        self.frame = b""  # the latest, until it is shown
        self.shown = b""
        self.closed = False  # a newline followed: the bar ended early, or another is drawn below it
        self.finished = False
        self.next_at = inf if progress_seconds == inf else -inf
        self.series = Series()


class Bars:
    def __init__(self, ledger: Ledger, screen: Screen) -> None:
        self._ledger = ledger
        self._screen = screen
        self._rows: dict[int, _Row] = {}

    @property
    def are_drawn(self) -> bool:
        return bool(self._rows)

    def draw(self, frame: bytes, shape: Shape) -> bool:
        """Take a frame. Returns whether its bar has finished."""
        ledger = self._ledger
        depth = shape.depth
        row = self._rows.get(depth) or self._rows.setdefault(depth, _Row(ledger.limits.progress_seconds))
        series = row.series
        step = int(frame[shape.step]) if shape.step else series.latest
        if row.closed and step < series.latest and row.frame:
            self._show_within_budget(row)
        if not shape.named and step > ledger.step_estimate.furthest_bar:
            ledger.step_estimate.furthest_bar = step

        ledger.frames += 1
        row.frame = frame
        row.closed = closed = frame[-1] == 0x0A and not depth
        if ledger.limits.progress_seconds:
            series.latest = step
            due = ledger.now >= row.next_at
        else:
            due = series.is_due(step, ledger.now)
        total = shape.total
        row.finished = finished = closed and total is not None and frame[total[0]] == frame[total[1]]
        if shape.non_finite > series.non_finite and ledger.alarms[WARNING].take():
            self._show(row)
        elif due or finished:
            self._show_within_budget(row)
        series.non_finite = shape.non_finite
        return finished

    def forget(self, shape: Shape) -> None:
        """A later frame was shown as it came."""
        self._rows.pop(shape.depth, None)

    def show_due(self) -> None:
        """A bar that has stalled still gets its latest frame shown."""
        by_time = self._ledger.limits.progress_seconds > 0
        for row in self._rows.values():
            if row.frame and (row.finished or (by_time and self._ledger.now >= row.next_at)):
                self._show_within_budget(row)

    def show_closed(self) -> None:
        """An exception closes a bar before its traceback is printed, so that is the order to keep."""
        for row in self._rows.values():
            if row.frame and row.closed:
                self._show_within_budget(row)

    def show_last(self) -> None:
        for depth in sorted(self._rows, reverse=True):
            if self._rows[depth].frame:
                self._show(self._rows[depth])

    def _show_within_budget(self, row: _Row) -> None:
        if self._ledger.ordinary.take():
            self._show(row)

    def _show(self, row: _Row) -> None:
        ledger = self._ledger
        line = row.frame.replace(b"\x1b[A", b"").rstrip(b" \r\n\x08") + b"\n"
        if line != row.shown:
            self._screen.show_aside(line)
            ledger.frames = max(0, ledger.frames - 1)
        row.frame, row.shown = b"", line
        row.next_at = ledger.now + ledger.limits.progress_seconds
        row.series.mark_shown(ledger.limits, ledger.now)
