"""The next lines of a file that may still be growing, in bounded memory."""

from typing import BinaryIO, NamedTuple

from runtelemetry.agent.sinks.cloud_logging import lines

MAX_LINE_BYTES = 2**20  # of a longer line, only the start is read
_PAGE_BYTES = 256 * 1024
_PAGE_LINES = 1000


class Page(NamedTuple):
    lines: list[tuple[int, bytes]]  # each with its offset
    end: int
    overlong: bool  # `end` lies in a line that was too long
    passed_over: int  # bytes of such lines


def read_page(stream: BinaryIO, offset: int, overlong: bool, final: bool) -> Page:
    """A last line with no newline is taken if it is a whole JSON object, or if no more will come."""
    found: list[tuple[int, bytes]] = []
    passed_over, limit = 0, offset + _PAGE_BYTES
    with open(stream.fileno(), "rb", buffering=64 * 1024, closefd=False) as reader:
        reader.seek(offset)
        while offset < limit and len(found) < _PAGE_LINES and (line := reader.readline(MAX_LINE_BYTES)):
            ended = line.endswith(b"\n")
            if overlong:
                passed_over += len(line)
                overlong = not ended
            elif ended or final or len(line) == MAX_LINE_BYTES or _is_whole(line):
                found.append((offset, line))
                overlong = not ended and len(line) == MAX_LINE_BYTES
            else:
                break
            offset += len(line)
    return Page(found, offset, overlong, passed_over)


def _is_whole(line: bytes) -> bool:
    return lines.fields_of(lines.text_of(line)) is not None
