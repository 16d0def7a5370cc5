"""Decides which pieces are frames of a bar, and parts them from what else was printed among them."""

from collections.abc import Callable, Hashable

from runtelemetry.relay import screen, shapes
from runtelemetry.relay.alarms import Alarms
from runtelemetry.relay.bars import MAX_FRAME_BYTES, Bars, as_line
from runtelemetry.relay.limits import TRACEBACK
from runtelemetry.relay.shapes import Shape
from runtelemetry.relay.shared import Shared

_PLAIN_ROW = Shape(shapes.LIKELY_FRAME)


class Progress:
    def __init__(
        self, shared: Shared, shown: screen.Screen, alarms: Alarms, handle: Callable[[bytes, Shape], None]
    ) -> None:
        """`handle` takes what turns out to be a line."""
        self.bars = Bars(shared, shown)
        self._shared = shared
        self._screen = shown
        self._alarms = alarms
        self._handle = handle
        self._wording = ""  # of the latest frame, if it was only a likely one, or of its suffix

    def frame(self, piece: bytes, shape: Shape) -> None:
        limits = self._shared.limits
        collapses = limits.progress_seconds or (limits.has_interval and shape.step)
        before, self._wording = self._wording, shape.suffix
        end = shape.end if shape.end and not (before and before == shape.suffix) else 0
        if collapses or not self._shared.ordinary.take():
            self._screen.lead = b""
            finished = self.bars.draw(piece[:end] if end else piece, shape, shape.depth)
            self._screen.previous = screen.OTHER if finished else screen.AFTER_FRAME
            if end:
                self._handle_rest(self._own_line(piece[shape.rest :]))
        else:
            self.bars.rows.pop(shape.depth, None)
            self._screen.show(piece[:end] if end else piece)
            if end:
                self._handle_rest(piece[end:])

    def likely_frame(self, piece: bytes, shape: Shape) -> None:
        """Text that looks like a frame may be a message, so the first of each wording is shown as a line."""
        assert shape.line
        if not self._collapses(shape) or len(piece) > MAX_FRAME_BYTES or 0 < shape.line.level < self._level:
            self._handle(piece, shape.line)
        elif self._repeats(shape):
            self._wording = shape.wording
            self._draw(piece, shape, shape.wording)
        else:
            self._screen.lead = b""
            self._handle(as_line(piece), shape.line)
            self.note_shown(piece, shape)

    def row(self, piece: bytes, shape: Shape, key: Hashable) -> None:
        """A row of a display, drawn again."""
        is_frame = shape.kind in (shapes.FRAME, shapes.LIKELY_FRAME)
        self._draw(piece, shape if is_frame else _PLAIN_ROW, key)

    def unfinished(self, tail: bytes, shape: Shape, is_new: bool) -> bool:
        """Most bars leave a frame unfinished until the next. Returns whether `tail` is such a frame."""
        if shape.kind == shapes.FRAME:
            is_frame = not shape.end or (shape.suffix != "" and shape.suffix == self._wording)
        else:
            is_frame = shape.kind == shapes.LIKELY_FRAME and self._repeats(shape)
        if not (is_frame and self._collapses(shape)):
            return False
        if is_new:
            self.bars.draw(tail, shape, shape.wording or shape.depth)
            self._shared.frames = max(0, self._shared.frames - 1)  # It is counted once it is finished.
        return True

    def note_shown(self, piece: bytes, shape: Shape) -> None:
        """A frame, or what may be one, was shown as it came."""
        if not self._collapses(shape):
            return
        if not (piece.endswith(b"\n") and self._extends_latest(shape)):
            self._wording = shape.wording or shape.suffix
        self.bars.note_shown(piece, shape, shape.wording or shape.depth)

    @property
    def _level(self) -> int:
        return self._shared.limits.level

    def _collapses(self, shape: Shape) -> bool:
        limits = self._shared.limits
        return bool(limits.progress_seconds or (limits.has_interval and shape.step))

    def _repeats(self, shape: Shape) -> bool:
        if shape.wording == self._wording:
            return True
        return shape.has_bar and shape.wording in self.bars.rows and not self._extends_latest(shape)

    def _extends_latest(self, shape: Shape) -> bool:
        """Whether this is the latest bar's frame with more words, which another process may have added."""
        return bool(self._wording) and shape.wording.startswith(self._wording)

    def _draw(self, piece: bytes, shape: Shape, key: Hashable) -> None:
        self._screen.lead = b""
        self._screen.previous = screen.OTHER if self.bars.draw(piece, shape, key) else screen.AFTER_FRAME

    def _own_line(self, rest: bytes) -> bytes:
        if rest.endswith(b"\r"):  # The carriage return is the start of the next frame.
            rest = rest.rstrip(b"\r\b") + b"\n"
        bare = rest.lstrip(b" ")
        # The blanks are the bar's padding, unless they indent an error's line or align a rank.
        keeps_blanks = (
            self._alarms.is_open or bare[:1].isdigit() or self._shared.shape_of(rest).level == TRACEBACK
        )
        return rest if keeps_blanks else bare

    def _handle_rest(self, rest: bytes) -> None:
        shape = self._shared.shape_of(rest)
        if shape.kind == shapes.FRAME and shape.end:
            rest_shape = self._shared.shape_of(rest[shape.end :])
            shape = rest_shape if rest_shape.kind == shapes.ALARM else Shape(shapes.TEXT)
        elif shape.kind == shapes.REDRAW:
            shape = Shape(shapes.TEXT)
        self._handle(rest, shape)
