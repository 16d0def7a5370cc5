"""What one stream is about to show, and what became of its previous piece."""

from collections.abc import Callable

from runtelemetry.relay.shared import Shared

# The previous piece, as far as it decides the fate of the next.
OTHER, AFTER_FRAME, BELOW_LEVEL, OVER_RATE, RECORD_SHOWN, RECORD_HELD, ALARM_SHOWN = range(7)


class Screen:
    def __init__(self, shared: Shared) -> None:
        self.previous = OTHER
        self.before_line: Callable[[], None] | None = None  # is called once, before the next line is shown
        self.lead = b""  # blanks that are dropped if a frame follows them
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
