"""The lines of a JSON Lines file that may still be growing, in bounded memory."""

import io
from collections.abc import Iterator
from itertools import islice

from runtelemetry.agent.discovery.files import Content
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.position import TEXT_WINDOW_BYTES, continues
from runtelemetry.agent.pipeline.stages import Chunk, Reading, Source
from runtelemetry.agent.processors import log_lines
from runtelemetry.contract.reasons import Reason

MAX_LINE_BYTES = 2**20  # Of a longer line, only the start is read.
_CHUNK_BYTES = 256 * 1024
_CHUNK_LINES = 1000


class LineSource(Source):
    """A last line with no newline is taken if it is a whole JSON object, or if no more will come."""

    def read(self, reading: Reading) -> Iterator[Chunk]:
        file, content, position, stop = reading[:4]
        overlong = _is_in_overlong_line(content, position.offset)
        while (start := position.offset) < stop:
            back = min(start, TEXT_WINDOW_BYTES)
            data = content.read(start - back, back + min(_CHUNK_BYTES, stop - start))
            before, data = data[:back], data[back:]
            if b"\n" not in data:
                data = content.read(start, min(MAX_LINE_BYTES, stop - start))
            if not data or not continues(content, position):
                return  # The file was written over while a batch was on its way.
            lines = list(islice(io.BytesIO(data), max(1, min(_CHUNK_LINES, reading.room()))))
            if overlong:
                overlong, position = not lines[0].endswith(b"\n"), position.after(lines[0], before)
                rest = omission(Reason.TOO_LARGE, size=len(lines[0]), count=0)
                yield Chunk(file, start, position, data=b"", lost=(rest,))
                continue
            if not lines[-1].endswith(b"\n"):
                overlong, at_end = len(lines[-1]) == MAX_LINE_BYTES, start + sum(map(len, lines)) == stop
                if not (overlong or (at_end and (stop <= reading.settled or _is_whole(lines[-1])))):
                    lines.pop()
            if not lines:
                return
            data = b"".join(lines)
            position = position.after(data, before)
            yield Chunk(file, start, position, lines, data)


def _is_in_overlong_line(content: Content, offset: int) -> bool:
    if offset < MAX_LINE_BYTES or content.read(offset - 1, 1) == b"\n":
        return False
    return b"\n" not in content.read(offset - MAX_LINE_BYTES, MAX_LINE_BYTES)


def _is_whole(line: bytes) -> bool:
    return log_lines.fields_of(log_lines.text_of(line)) is not None
