"""Decides, piece by piece, what one of the trainer's two streams shows."""

import re
from collections.abc import Callable

from runtelemetry.relay import screen, shapes
from runtelemetry.relay.alarms import Alarms
from runtelemetry.relay.bars import Bars
from runtelemetry.relay.ledger import Ledger
from runtelemetry.relay.limits import WARNING
from runtelemetry.relay.pieces import Cutter
from runtelemetry.relay.shapes import Shape
from runtelemetry.relay.steps import Steps

# For each piece, the step that the user's own pattern finds in it.
FindSteps = Callable[[list[bytes]], list[int | None]]

PROMPT_SECONDS = 0.2  # how long an unfinished line waits for its end
_PIECE_END = re.compile(rb"\r\n?|\n")
_TAB, _RETURN = b"\t\r"


class Stream:
    def __init__(self, ledger: Ledger, find_steps: FindSteps | None) -> None:
        self.screen = screen.Screen(ledger)
        self.cutter = Cutter()
        self._ledger = ledger
        self._find_steps = find_steps
        self._bars = Bars(ledger, self.screen)
        self._steps = Steps(ledger, self.screen)
        self._alarms = Alarms(ledger, self.screen)
        # Indexed by `Shape.kind`.
        self._handlers = (
            self._text,
            self._indented,
            self._blank,
            self._steps.known,
            self._frame,
            self._alarm,
        )

        self._after_return = False
        self._tail_since = 0.0
        self._tail_drawn = b""
        self._rest_shown: bool | None = None  # the fate of a line that was judged before its end

    @property
    def is_mid_line(self) -> bool:
        """Whether part of a line has been shown, which nothing should break into."""
        return bool(self._rest_shown)

    def feed(self, chunk: bytes) -> None:
        if self._ledger.limits.hold_nothing:
            self.screen.show(self.cutter.take_tail() + chunk)
            self._rest_shown = None if chunk.endswith((b"\n", b"\r")) else True
            return
        if self._rest_shown is not None:
            chunk = self._finish_line(chunk)
        had_tail = bool(self.cutter.tail)
        data = self.cutter.whole_pieces(chunk)
        if data or not had_tail:
            self._tail_since = self._ledger.now
        if data:
            self._judge(data)

    def tick(self) -> None:
        """Time has passed, perhaps with no output."""
        tail = self.cutter.tail
        if tail and self._ledger.now - self._tail_since >= PROMPT_SECONDS:
            if frame := self._as_frame(tail):
                # It stays in the cutter, since only its end tells whether it is the bar's last frame.
                if tail != self._tail_drawn:
                    self._tail_drawn = tail
                    self._bars.draw(tail, frame)
                    self._ledger.frames = max(0, self._ledger.frames - 1)
            elif self._is_prompt(tail):
                self._judge(self.cutter.take_tail())
        if not self.is_mid_line:
            self._bars.show_due()

    def finish(self) -> list[bytes]:
        """Show the last of everything. Returns the lines among them that had been held back."""
        if tail := self.cutter.take_tail():
            if frame := self._as_frame(tail):
                self._frame(tail, frame)
            else:
                self._judge(tail)
        last_was_refused = self.screen.previous == screen.OVER_RATE
        if self.screen.lead:
            self.screen.show(b"")
        self._bars.show_last()
        last = self._steps.take_last()
        if last_was_refused:
            self._ledger.by_rate = max(0, self._ledger.by_rate - 1)
            last.append(self.screen.refused)
        for line in last:
            self.screen.show_aside(line)
        return last

    def _judge(self, data: bytes) -> None:
        pieces = data.splitlines(keepends=True)
        judged = map(self._ledger.shapes.__getitem__, data.translate(shapes.TO_SHAPE).splitlines(True))
        handlers = self._handlers
        if self._find_steps and self._ledger.limits.has_interval:
            for piece, shape, step in zip(pieces, judged, self._find_steps(pieces), strict=True):
                if step is None or not self._may_be_step(shape):
                    handlers[shape.kind](piece, shape)
                else:
                    self._steps.users_own(piece, shape, step)
        else:
            for piece, shape in zip(pieces, judged, strict=True):
                handlers[shape.kind](piece, shape)
        self._after_return = data.endswith(b"\r")
        if not data.endswith((b"\r", b"\n")):
            self._rest_shown = self.screen.last_byte() not in b"\r\n"

    def _finish_line(self, chunk: bytes) -> bytes:
        found = _PIECE_END.search(chunk)
        end = found.end() if found else len(chunk)
        if self._rest_shown:
            self.screen.show(chunk[:end], self.screen.previous)
        if found:
            self._rest_shown = None
            self._after_return = found[0] == b"\r"
        return chunk[end:]

    def _shape_of(self, piece: bytes) -> Shape:
        return self._ledger.shapes[piece.translate(shapes.TO_SHAPE)]

    def _as_frame(self, tail: bytes) -> Shape | None:
        """Most bars begin a frame with a carriage return, and leave it unfinished until the next."""
        shape = self._shape_of(tail)
        if shape.kind != shapes.FRAME and self._after_return:
            shape = self._shape_of(tail + b"\r")
        return shape if shape.kind == shapes.FRAME and not shape.end and self._collapses(shape) else None

    def _is_prompt(self, tail: bytes) -> bool:
        """Whether an unfinished line is worth showing. One that would be held back can as well wait."""
        shape = self._shape_of(tail)
        if shape.kind in (shapes.BLANK, shapes.STEP) or 0 < shape.level < self._ledger.limits.level:
            return False
        return shape.kind == shapes.ALARM or self._ledger.ordinary.lines >= 1

    def _collapses(self, frame: Shape) -> bool:
        limits = self._ledger.limits
        return bool(limits.progress_seconds or (limits.has_interval and frame.step))

    def _may_be_step(self, shape: Shape) -> bool:
        return not (shape.kind in (shapes.FRAME, shapes.ALARM) or (shape.indented and self._alarms.spare))

    def _text(self, piece: bytes, shape: Shape) -> None:
        ledger = self._ledger
        if self._alarms.spare and not shape.level:
            self._alarms.follow(piece, renews=False)
        elif 0 < shape.level < ledger.limits.level:
            self.screen.hold_below_level(piece)
        elif ledger.ordinary.lines >= 1:
            ledger.ordinary.lines -= 1
            self.screen.show(piece)
        else:
            self.screen.hold_over_rate(piece)

    def _indented(self, piece: bytes, shape: Shape) -> None:
        """An indented line shares the fate of the line that it continues."""
        previous = self.screen.previous
        if previous in (screen.RECORD_HELD, screen.RECORD_SHOWN) and piece[shape.rank] == _TAB:
            self._steps.continue_record(piece, shape)
        elif self._alarms.spare or previous == screen.ALARM_SHOWN:
            self._alarms.follow(piece, renews=True)
        elif shape.level >= WARNING:
            self._alarm(piece, shape)
        elif previous == screen.BELOW_LEVEL and not shape.level:
            self.screen.hold_below_level(piece)
        else:
            self._text(piece, shape)

    def _blank(self, piece: bytes, shape: Shape) -> None:
        """Between its frames, a bar wipes its row and moves the cursor."""
        if self.screen.previous == screen.FRAME or (piece[-1] == _RETURN and self._bars.are_drawn):
            return
        if piece[-1] == _RETURN and len(self.screen.lead) < shapes.JUDGED_BYTES:
            self.screen.lead += piece
        else:
            self._text(piece, shape)

    def _frame(self, piece: bytes, shape: Shape) -> None:
        frame = piece[: shape.end] if shape.end else piece
        if self._collapses(shape) or not self._ledger.ordinary.take():
            self.screen.lead = b""
            self.screen.previous = screen.OTHER if self._bars.draw(frame, shape) else screen.FRAME
        else:
            self._bars.forget(shape)
            self.screen.show(frame)
        if shape.end:
            rest = piece[shape.end :]
            shape = self._shape_of(rest)
            handle = self._text if shape.kind == shapes.FRAME else self._handlers[shape.kind]
            handle(rest, shape)

    def _alarm(self, piece: bytes, shape: Shape) -> None:
        self._bars.show_closed()
        self._alarms.sound(piece, shape)
