"""Cuts a stream of bytes into pieces: lines, and frames that end in a carriage return."""

import re
from collections.abc import Callable

MAX_PIECE_BYTES = 64 * 1024
# Each terminal that a line has passed through, as under `ssh -t`, adds a carriage return to its end.
_MOST_RETURNS = 8
_RETURN = 0x0D
END = re.compile(rb"\r{0,%d}\n|\r" % _MOST_RETURNS)
_PIECE = re.compile(rb"[^\r\n]*(?:%s)|[^\r\n]+" % END.pattern)


def splitter(data: bytes) -> Callable[[bytes], list[bytes]]:
    """A function that cuts `data`, or its shape, into pieces."""
    return _PIECE.findall if _RETURN in data and b"\r\r\n" in data else _split_lines


def _split_lines(data: bytes) -> list[bytes]:
    return data.splitlines(keepends=True)


class Cutter:
    def __init__(self) -> None:
        self.tail = b""

    def whole_pieces(self, chunk: bytes) -> bytes:
        """All that `chunk` completes. A piece that outgrows the limit comes out unfinished."""
        data = self.tail + chunk
        # Carriage returns at the very end may be the start of a line's ending.
        last = data[-_MOST_RETURNS:]
        returns = len(last) - len(last.rstrip(b"\r"))
        newline = data.rfind(b"\n") + 1
        end = max(newline, data.rfind(b"\r", newline, len(data) - returns) + 1)
        if len(data) - end > MAX_PIECE_BYTES:
            end = len(data)
        self.tail = data[end:]
        return data[:end]

    def take_tail(self) -> bytes:
        tail, self.tail = self.tail, b""
        return tail
