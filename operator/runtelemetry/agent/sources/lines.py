"""The lines of a JSON Lines file that may still be growing, in bounded memory."""

import io
from collections.abc import Iterator
from itertools import islice

from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.position import TEXT_WINDOW_BYTES, continues, position_at
from runtelemetry.agent.pipeline.stages import Chunk, Reading, Source
from runtelemetry.agent.processors import log_lines
from runtelemetry.contract.reasons import Reason

MAX_LINE_BYTES = 2**20  # Of a longer line, only the start is read.
_MOST_PASSED_OVER = 32 * 2**20  # What follows this much of one line counts as the next.
_CHUNK_BYTES = 256 * 1024
_CHUNK_LINES = 1000


class LineSource(Source):
    """A last line with no newline is taken if it is a whole JSON object, or if no more will come."""

    def read(self, reading: Reading) -> Iterator[Chunk]:
        file, content, position, stop = reading[:4]
        while (start := position.offset) < stop:
            back = min(start, TEXT_WINDOW_BYTES)
            data = content.read(start - back, back + min(_CHUNK_BYTES, stop - start))
            before, data = data[:back], data[back:]
            if b"\n" not in data:
                data = content.read(start, min(MAX_LINE_BYTES, stop - start))
            if not data or not continues(content, position):
                return  # The file was written over while a batch was on its way.
            lines = list(islice(io.BytesIO(data), max(1, min(_CHUNK_LINES, reading.room()))))
            if len(lines[0]) == MAX_LINE_BYTES and not data.endswith(b"\n"):
                if (end := _end_of_line(reading, start + MAX_LINE_BYTES)) is None:
                    return
                position = position_at(content, end, text=True)
                rest = omission(Reason.TOO_LARGE, size=end - start - MAX_LINE_BYTES, count=0)
                yield Chunk(file, start, position, lines, lost=(rest,))
                continue
            at_end = start + sum(map(len, lines)) == stop
            if not (
                lines[-1].endswith(b"\n") or (at_end and (stop <= reading.settled or _is_whole(lines[-1])))
            ):
                lines.pop()
            if not lines:
                return
            data = b"".join(lines)
            position = position.after(data, before)
            yield Chunk(file, start, position, lines, data)


def _end_of_line(reading: Reading, offset: int) -> int | None:
    limit = offset + _MOST_PASSED_OVER
    for start in range(offset, min(reading.stop, limit), _CHUNK_BYTES):
        if (found := reading.content.read(start, min(_CHUNK_BYTES, reading.stop - start)).find(b"\n")) >= 0:
            return start + found + 1
    return min(reading.stop, limit) if reading.stop <= reading.settled or reading.stop >= limit else None


def _is_whole(line: bytes) -> bool:
    return log_lines.fields_of(log_lines.text_of(line)) is not None
