"""What one stream is about to show, and what became of its previous piece."""

from collections.abc import Callable

from runtelemetry.relay.notices import MARK
from runtelemetry.relay.shapes import JUDGED_BYTES
from runtelemetry.relay.shared import Shared

# The previous piece, as far as it decides the fate of the next.
OTHER, AFTER_FRAME, BELOW_LEVEL, OVER_RATE, RECORD_SHOWN, RECORD_HELD, ALARM_SHOWN = range(7)

CUT = b" " + MARK + b"cut at bytesPerSecond\n"
_LEAST_CUT_BYTES = 256  # With less room, a line is held back whole.
_MOST_RESERVE_BYTES = 4096  # for one line, so that a huge error leaves room for the next


class Screen:
    def __init__(self, shared: Shared) -> None:
        self.previous = OTHER
        self.before_line: Callable[[], None] | None = None  # is called once, before the next line is shown
        self.lead = b""  # blanks that are dropped if a frame follows them
        self.is_cutting = False  # the rest of this line is over the limit on bytes
        self._shared = shared
        self.refused = b""  # the latest line over the rate limit
        self._out: list[bytes] = []
        self._last_byte = b"\n"

    def show(self, piece: bytes, becomes: int = OTHER) -> None:
        if self.before_line:
            settle, self.before_line = self.before_line, None
            settle()
        self.previous = becomes
        if self.lead:
            piece, self.lead = self.lead + piece, b""
        if self._shared.counts_bytes:
            self._show_within_bytes(piece, is_alarm=becomes == ALARM_SHOWN)
        else:
            self._out.append(piece)

    def shortened(self, line: bytes) -> bytes:
        """A last line is shown whatever the limit on bytes, but not at any length."""
        return line[:JUDGED_BYTES] + CUT if self._shared.counts_bytes and len(line) > JUDGED_BYTES else line

    def _show_within_bytes(self, piece: bytes, is_alarm: bool) -> None:
        shared, size, is_open = self._shared, len(piece), not piece.endswith((b"\n", b"\r"))
        if self.is_cutting:
            self.is_cutting = is_open
            shared.held_bytes += size
            return
        is_mid_line = self.last_byte() not in b"\r\n"
        ordinary = max(0, int(shared.ordinary_bytes.lines))
        reserve = max(0, int(min(shared.alarm_bytes.lines, _MOST_RESERVE_BYTES))) if is_alarm else 0
        if size > (room := ordinary + reserve):
            self.is_cutting = is_open
            if room < _LEAST_CUT_BYTES and not is_mid_line:
                shared.held_bytes += size
                self.hold_over_rate(piece)
                return
            shared.held_bytes += size - room
            shared.cut_lines += 1
            piece = piece[:room].decode(errors="ignore").encode() + CUT
        from_reserve = min(reserve, max(0, len(piece) - ordinary))
        shared.alarm_bytes.lines -= from_reserve
        shared.ordinary_bytes.lines -= len(piece) - from_reserve
        self._out.append(piece)

    def show_aside(self, lines: bytes) -> None:
        """Show something out of turn, on a line of its own."""
        if lines:
            self._out.append(lines if self.last_byte() == b"\n" else b"\n" + lines)

    def hold_below_level(self, piece: bytes) -> None:
        self.previous = BELOW_LEVEL
        self._shared.by_level += 1
        self._shared.recent.append(piece)

    def hold_over_rate(self, piece: bytes) -> None:
        self.previous = OVER_RATE
        self.refused = piece
        self._shared.by_rate += 1
        self._shared.recent.append(piece)

    def last_if_refused(self) -> bytes:
        return self.refused if self.previous == OVER_RATE else b""

    def last_byte(self) -> bytes:
        return self._out[-1][-1:] if self._out else self._last_byte

    def take_output(self) -> bytes:
        self._last_byte = self.last_byte()
        output = b"".join(self._out)
        self._out.clear()
        return output
