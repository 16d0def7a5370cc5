"""Follows a display of several rows, such as Rich's, that is redrawn by moving the cursor up."""

import re

from runtelemetry.relay.shapes import without_colours, wording

_CURSOR_UP = re.compile(rb"\x1b\[(\d{0,4})[AF]")
_MAX_PIECES = 200  # between two redraws. After more, the display is taken to have ended.


class Display:
    """Its rows are learned from a redraw that erases exactly what came since the one before.

    Any other redraw has had a message in between, and a message must not be taken for a row.
    """

    def __init__(self) -> None:
        self._rows: list[str] = []  # the wording of each
        self._awaited: list[str] = []  # those of them that this redraw has yet to draw
        self._since_redraw: list[str] = []
        self._newlines = 0

    @property
    def has_ended(self) -> bool:
        return len(self._since_redraw) > _MAX_PIECES

    def redraw(self, movements: bytes) -> None:
        if sum(int(count or 1) for count in _CURSOR_UP.findall(movements)) == self._newlines:
            self._rows = self._since_redraw
        self._awaited, self._since_redraw, self._newlines = list(self._rows), [], 0

    def row_of(self, piece: bytes) -> tuple[str, int] | None:
        """A key for the row that `piece` draws again, if it does."""
        words = wording(without_colours(piece))
        self._since_redraw.append(words)
        self._newlines += piece.endswith(b"\n")
        if words not in self._awaited:
            return None
        self._awaited.remove(words)
        return words, self._awaited.count(words)
