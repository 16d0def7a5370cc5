"""Decides, piece by piece, what one of the trainer's two streams shows. It hides only what it recognises."""

from collections.abc import Callable

from runtelemetry.relay import pieces, screen, shapes
from runtelemetry.relay.alarms import FLOOD_REPEATS, Alarms
from runtelemetry.relay.bars import as_line
from runtelemetry.relay.display import Display
from runtelemetry.relay.progress import Progress
from runtelemetry.relay.shapes import Shape
from runtelemetry.relay.shared import Shared
from runtelemetry.relay.steps import Steps

# For each piece, the match of the user's own pattern in it: the text before the step, and the step.
FindSteps = Callable[[list[bytes]], list[tuple[str, int] | None]]

PROMPT_SECONDS = 0.2  # how long an unfinished line waits for its end
_TAB, _RETURN = b"\t\r"
_MAY_BE_STEPS = (shapes.TEXT, shapes.INDENTED, shapes.STEP)


class Stream:
    def __init__(self, shared: Shared, find_steps: FindSteps | None) -> None:
        self.screen = screen.Screen(shared)
        self.cutter = pieces.Cutter()
        self._shared = shared
        self._find_steps = find_steps
        self._steps = Steps(shared, self.screen)
        self._alarms = Alarms(shared, self.screen)
        self._progress = Progress(shared, self.screen, self._alarms, self._handle)
        self._display: Display | None = None
        self._by_kind = (
            self._text,
            self._indented,
            self._blank,
            self._steps.known,
            self._progress.frame,
            self._progress.likely_frame,
            self._redraw,
            self._alarm,
        )
        self._handlers: list[Callable[[bytes, Shape], None]] = list(self._by_kind)  # A display replaces them.

        self._after_return = False
        self._tail_since = 0.0
        self._tail_drawn = b""
        self._rest_shown: bool | None = None  # the fate of a line that was judged before its end
        self._prompt = b""  # the start of that line, if it was shown without being judged

    @property
    def is_mid_line(self) -> bool:
        """Whether part of a line has been shown, which nothing should break into."""
        return bool(self._rest_shown)

    def feed(self, chunk: bytes) -> None:
        if self._shared.limits.hold_nothing:
            self.screen.show(self.cutter.take_tail() + chunk)
            self._rest_shown = None if chunk.endswith((b"\n", b"\r")) else True
            return
        if self._rest_shown is not None:
            chunk = self._finish_line(chunk)
        had_tail = bool(self.cutter.tail)
        data = self.cutter.whole_pieces(chunk)
        if data or not had_tail:
            self._tail_since = self._shared.now
        if data:
            self._judge(data)

    def tick(self) -> None:
        """Time has passed, perhaps with no output."""
        self._alarms.tick()
        tail = self.cutter.tail
        if tail and self._shared.now - self._tail_since >= PROMPT_SECONDS:
            # A frame stays in the cutter, since only its end tells whether it is the bar's last.
            if self._progress.unfinished(tail, self._shape_of_tail(), is_new=tail != self._tail_drawn):
                self._tail_drawn = tail
            elif self._is_prompt(tail):
                self._show_prompt(self.cutter.take_tail())
        if not self.is_mid_line:
            self._progress.bars.show_due()

    def judge_tail(self) -> None:
        """The stream has ended, so its unfinished line is all there will be."""
        if self._prompt:
            self._note_prompt()
        if self.cutter.tail:
            shape = self._shape_of_tail()
            if self._progress.unfinished(self.cutter.tail, shape, is_new=False):
                self._handlers[shape.kind](self.cutter.take_tail(), shape)
            else:
                self._judge(self.cutter.take_tail())

    def finish(self) -> list[bytes]:
        """Show the last of everything. Returns the lines among them that had been held back."""
        refused = self.screen.last_if_refused()
        if self.screen.lead:
            self.screen.show(b"")
        self._progress.bars.show_last()
        last = self._steps.take_last()
        if refused:
            self._shared.by_rate = max(0, self._shared.by_rate - 1)
            last.append(refused)
        for line in last:
            self.screen.show_aside(self.screen.shortened(line))
        return last

    def _judge(self, data: bytes) -> None:
        split = pieces.splitter(data)
        whole = split(data)
        judged = map(self._shared.shapes.__getitem__, split(data.translate(shapes.TO_SHAPE)))
        handlers = self._handlers
        if self._find_steps and self._shared.limits.has_interval:
            alarms = self._alarms
            for piece, shape, found in zip(whole, judged, self._find_steps(whole), strict=True):
                is_step = found and shape.kind in _MAY_BE_STEPS and not self._display
                if found and is_step and not (alarms.in_stack and alarms.is_stack_line(shape)):
                    self._steps.users_own(piece, shape, found)
                else:
                    handlers[shape.kind](piece, shape)
        else:
            for piece, shape in zip(whole, judged, strict=True):
                handlers[shape.kind](piece, shape)
        self._after_return = data.endswith(b"\r")
        if not data.endswith((b"\r", b"\n")):
            self._rest_shown = self.screen.last_byte() not in b"\r\n"

    def _handle(self, piece: bytes, shape: Shape) -> None:
        self._by_kind[shape.kind](piece, shape)

    def _shape_of_tail(self) -> Shape:
        """What follows a carriage return may be a frame that the next one will end."""
        tail = self.cutter.tail
        shape = self._shared.shape_of(tail)
        if shape.kind != shapes.FRAME and self._after_return and not tail.endswith(b"\r"):
            return self._shared.shape_of(tail + b"\r")
        return shape

    def _is_prompt(self, tail: bytes) -> bool:
        """Whether an unfinished line is worth showing. One that may be held back can as well wait."""
        shape = self._shared.shape_of(tail)
        shape = shape.line or shape
        if shape.kind == shapes.ALARM:
            return shape.level >= self._shared.limits.level
        if shape.kind in (shapes.BLANK, shapes.STEP) or 0 < shape.level < self._shared.limits.level:
            return False
        if self._display or (
            shape.indented and self.screen.previous in (screen.BELOW_LEVEL, screen.RECORD_HELD)
        ):
            return False
        return self._shared.ordinary.take()

    def _show_prompt(self, tail: bytes) -> None:
        self.screen.show(tail)
        self._prompt, self._rest_shown = tail[: shapes.JUDGED_BYTES], True
        if tail.endswith(b"\r"):
            self._finish_line(b"", has_ended=True)

    def _finish_line(self, chunk: bytes, has_ended: bool = False) -> bytes:
        found = pieces.END.search(chunk)
        end = found.end() if found else len(chunk)
        if (self._rest_shown or self.screen.is_cutting) and end:
            self.screen.show(chunk[:end], self.screen.previous)
        if self._prompt:
            self._prompt = (self._prompt + chunk[:end])[: shapes.JUDGED_BYTES]
        if found or has_ended:
            self.screen.is_cutting = False
            self._rest_shown = None
            self._after_return = not found or found[0] == b"\r"
            if self._prompt:
                self._note_prompt()
        return chunk[end:]

    def _note_prompt(self) -> None:
        """The line is already shown, but what it turned out to be bears on the lines after it."""
        line, self._prompt = self._prompt, b""
        shape = self._shared.shape_of(line)
        if shape.kind in (shapes.FRAME, shapes.LIKELY_FRAME):
            self._progress.note_shown(line, shape)
            if shape.end:
                line = line[shape.rest :]
                shape = self._shared.shape_of(line)
        if shape.kind == shapes.ALARM:
            self._alarms.admit(line, shape)
            self.screen.previous = screen.ALARM_SHOWN

    def _text(self, piece: bytes, shape: Shape) -> None:
        shared, alarms, level = self._shared, self._alarms, shape.level
        if alarms.is_open and shape.repeats < FLOOD_REPEATS and alarms.takes(piece, shape):
            return
        if 0 < level < shared.limits.level:
            shared.by_level += 1
            self.screen.previous = screen.BELOW_LEVEL
        elif shared.ordinary.lines < 1:
            shared.by_rate += 1
            self.screen.previous = screen.OVER_RATE
            self.screen.refused = piece
        else:
            shared.ordinary.lines -= 1
            self.screen.show(piece)
            return
        # These are the screen's two ways to hold a line, written out because floods spend their time here.
        shared.recent.append(piece)
        if shape.repeats < FLOOD_REPEATS:
            shape.repeats += shape.remembered

    def _indented(self, piece: bytes, shape: Shape) -> None:
        """An indented line shares the fate of the line that it continues."""
        previous = self.screen.previous
        if previous in (screen.RECORD_HELD, screen.RECORD_SHOWN) and piece[shape.prefix] == _TAB:
            self._steps.continue_record(piece, shape)
        elif previous != screen.BELOW_LEVEL or shape.level or not self._follows_own_rank(piece, shape):
            self._text(piece, shape)
        elif not (
            shape.repeats < FLOOD_REPEATS and self._alarms.is_error and self._alarms.takes(piece, shape)
        ):
            shape.repeats += shape.remembered
            self.screen.hold_below_level(piece)

    def _follows_own_rank(self, piece: bytes, shape: Shape) -> bool:
        return not shape.prefix or self._shared.recent[-1].startswith(piece[: shape.prefix])

    def _blank(self, piece: bytes, shape: Shape) -> None:
        """Between its frames, a bar wipes its row and moves the cursor."""
        is_wipe = piece[-1] == _RETURN
        ends_shown_line = not is_wipe and self.screen.last_byte() == b"\r"
        if ends_shown_line or b"\x1b[?" in piece:  # The latter hides the cursor, or brings it back.
            self.screen.show(piece, self.screen.previous)
        elif self.screen.previous == screen.AFTER_FRAME or (is_wipe and self._progress.bars.rows):
            return
        elif is_wipe and len(self.screen.lead) < shapes.JUDGED_BYTES:
            self.screen.lead += piece
        elif not (self.screen.previous == screen.ALARM_SHOWN and self._alarms.takes(piece, shape)):
            self._text(piece, shape)

    def _alarm(self, piece: bytes, shape: Shape) -> None:
        if piece[-1] == _RETURN and self._progress.bars.rows and self._shared.limits.progress_seconds:
            piece = as_line(piece)  # The carriage return is the start of a frame that may not be shown.
        self._alarms.sound(piece, shape)

    def _redraw(self, piece: bytes, shape: Shape) -> None:
        assert shape.line
        if not self._shared.limits.progress_seconds:
            self._handle(piece, shape.line)
            return
        if not self._display:
            self._display = Display()
            self._handlers[:] = [self._in_display] * len(self._handlers)
        self._display.redraw(piece[: shape.end])
        if rest := piece[shape.end :]:
            self._in_display(rest, self._shared.shape_of(rest), is_rest=True)

    def _in_display(self, piece: bytes, shape: Shape, is_rest: bool = False) -> None:
        assert self._display
        if shape.kind == shapes.REDRAW:
            (self._text if is_rest else self._redraw)(piece, shape)
            return
        key = self._display.row_of(piece)
        if self._display.has_ended:
            self._display, self._handlers[:] = None, self._by_kind
        if not key or shape.kind == shapes.ALARM or len(piece) > shapes.JUDGED_BYTES:
            self._handle(piece, shape)
        elif shape.kind != shapes.BLANK:
            self._progress.row(piece, shape, key)
