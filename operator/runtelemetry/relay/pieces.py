"""Cuts a stream of bytes into pieces: lines, and frames that end in a carriage return."""

MAX_PIECE_BYTES = 64 * 1024


class Cutter:
    def __init__(self) -> None:
        self.tail = b""

    def whole_pieces(self, chunk: bytes) -> bytes:
        """All that `chunk` completes. A piece that outgrows the limit comes out unfinished."""
        data = self.tail + chunk
        # A carriage return at the very end may be the first half of CRLF.
        newline = data.rfind(b"\n") + 1
        end = max(newline, data.rfind(b"\r", newline, -1) + 1)
        if len(data) - end > MAX_PIECE_BYTES:
            end = len(data)
        self.tail = data[end:]
        return data[:end]

    def take_tail(self) -> bytes:
        tail, self.tail = self.tail, b""
        return tail
