"""Turns the frames of progress bars into a few whole lines, in the order in which they were drawn."""

from collections.abc import Hashable
from math import inf

from runtelemetry.relay.limits import WARNING
from runtelemetry.relay.pacing import Series
from runtelemetry.relay.screen import AFTER_FRAME, Screen
from runtelemetry.relay.shapes import FRAME, Shape
from runtelemetry.relay.shared import Shared

_MAX_ROWS = 64
MAX_FRAME_BYTES = 8192
_NEWLINE = 0x0A
_NO_SHAPE = Shape(FRAME)


class _Row:
    """One row of a terminal. As there, a frame overwrites the one before, whichever bar drew it."""

    __slots__ = (
        "closed",
        "early_at",
        "finished",
        "frame",
        "next_at",
        "series",
        "shape",
        "shown",
        "was_closed",
    )

    def __init__(self, progress_seconds: float) -> None:
        self.frame = b""  # the latest, until it is shown or other output overtakes it
        self.shape = _NO_SHAPE
        self.shown = b""
        self.closed = False  # A newline followed: the bar ended, or it prints each frame on a new line.
        self.was_closed = False  # the same of the frame before
        self.finished = False
        self.next_at = self.early_at = inf if progress_seconds == inf else -inf
        self.series = Series()

    def is_complete(self) -> bool:
        shape = self.shape
        if shape.total:
            return not shape.depth and self.frame[shape.total[0]] == self.frame[shape.total[1]]
        return shape.percent is not None and self.frame[shape.percent] == b"100"


def as_line(frame: bytes) -> bytes:
    return frame.replace(b"\x1b[A", b"").rstrip(b" \r\n\x08") + b"\n"


class Bars:
    def __init__(self, shared: Shared, screen: Screen) -> None:
        self.rows: dict[Hashable, _Row] = {}  # The row that was drawn last comes last.
        self._shared = shared
        self._screen = screen
        self._latest: _Row | None = None
        self._settle = self._settle_held_frames

    def draw(self, frame: bytes, shape: Shape, key: Hashable) -> bool:
        """Take a frame for the row `key`. Returns whether its bar has finished."""
        shared = self._shared
        row = self.rows.get(key)
        if row is not self._latest or row is None:
            row = self._move_to_end(key)
        series = row.series
        step = int(frame[shape.step]) if shape.step else series.latest
        if row.closed and 2 * step < series.latest and row.frame:  # A new bar takes the row.
            self._show_within_budget(row)
        if not (shape.named or shape.depth) and shape.total:
            shared.step_estimate.bar = frame[shape.total[1]], step

        shared.frames += 1
        self._screen.before_line = self._settle
        row.frame, row.shape, row.was_closed = frame, shape, row.closed
        row.closed = closed = frame[-1] == _NEWLINE and not shape.depth
        if shared.limits.progress_seconds:
            series.latest = step
            due = shared.now >= row.next_at
        else:
            due = series.is_due(step, shared.now)
        finished = closed and shape.total is not None and row.is_complete()
        # A display of several rows keeps drawing those that have finished.
        due = due or (finished and (shape.kind == FRAME or not row.finished))
        row.finished = finished
        if shape.non_finite > series.non_finite and shared.alarms[WARNING].take():
            self._show(row)
        elif due and shared.ordinary.lines >= 1:
            self._show_within_budget(row)
        series.non_finite = shape.non_finite
        return finished

    def note_shown(self, frame: bytes, shape: Shape, key: Hashable) -> None:
        """The frame was shown as it came, so the row's interval begins now."""
        row = self._move_to_end(key)
        row.frame, row.closed = frame, frame[-1] == _NEWLINE
        if shape.step:
            row.series.latest = int(frame[shape.step])
        self._mark_shown(row)

    def show_due(self) -> None:
        """A bar that has stalled still gets its latest frame shown."""
        by_time = self._shared.limits.progress_seconds > 0
        for row in self.rows.values():
            unseen_end = row.finished and row.shape.kind == FRAME
            if row.frame and (unseen_end or (by_time and self._shared.now >= row.next_at)):
                self._show_within_budget(row)

    def show_last(self) -> None:
        for row in self.rows.values():
            if row.frame:
                self._show(row)

    def _settle_held_frames(self) -> None:
        """A line is about to be shown. An earlier frame is shown now, if it may be the last, or never."""
        shared = self._shared
        for row in self.rows.values():
            if not row.frame:
                continue
            just_drawn = row is self._latest and self._screen.previous == AFTER_FRAME
            if (just_drawn and row.closed and not row.was_closed) or row.is_complete():
                self._show_within_budget(row)
            elif (row.closed or row.shape.kind != FRAME) and shared.now >= row.early_at:
                row.early_at = shared.now + (shared.limits.progress_seconds or inf)
                self._show_within_budget(row)
        for row in self.rows.values():
            row.frame = b""

    def _move_to_end(self, key: Hashable) -> _Row:
        row = self.rows.pop(key, None) or _Row(self._shared.limits.progress_seconds)
        if len(self.rows) >= _MAX_ROWS:
            del self.rows[next(iter(self.rows))]
        self.rows[key] = self._latest = row
        return row

    def _show_within_budget(self, row: _Row) -> None:
        if self._shared.ordinary.take():
            self._show(row)

    def _show(self, last: _Row) -> None:
        """Frames that were drawn earlier in other rows go first."""
        shared = self._shared
        for row in self.rows.values():
            if row.frame:
                if (line := as_line(row.frame)) != row.shown:
                    self._screen.show_aside(line)
                    shared.frames = max(0, shared.frames - 1)
                    shared.ordinary.lines -= row is not last
                self._mark_shown(row)
            if row is last:
                return

    def _mark_shown(self, row: _Row) -> None:
        shared = self._shared
        row.frame, row.shown = b"", as_line(row.frame[:MAX_FRAME_BYTES])
        row.next_at = shared.now + shared.limits.progress_seconds
        row.series.mark_shown(shared.limits, shared.now)
