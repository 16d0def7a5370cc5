"""What one stream is about to show, and what became of its previous piece."""

from runtelemetry.relay.ledger import Ledger

# The previous piece, as far as it decides the fate of the next.
OTHER, FRAME, BELOW_LEVEL, OVER_RATE, RECORD_SHOWN, RECORD_HELD, ALARM_SHOWN = range(7)


class Screen:
    def __init__(self, ledger: Ledger) -> None:
        self.previous = OTHER
        self.refused = b""  # the latest line over the rate limit
        self.lead = b""  # blanks that are dropped if a frame follows them
        self._ledger = ledger
        self._out: list[bytes] = []
        self._last_byte = b"\n"

    def show(self, piece: bytes, becomes: int = OTHER) -> None:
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
        self._ledger.by_level += 1
        self._ledger.recent.append(piece)

    def hold_over_rate(self, piece: bytes) -> None:
        self.previous = OVER_RATE
        self.refused = piece
        self._ledger.by_rate += 1
        self._ledger.recent.append(piece)

    def last_byte(self) -> bytes:
        return self._out[-1][-1:] if self._out else self._last_byte

    def take_output(self) -> bytes:
        self._last_byte = self.last_byte()
        output = b"".join(self._out)
        self._out.clear()
        return output
