"""How the log of a failed trainer ends: with the last lines that were held back, and then with its error.

People, and Kubernetes' own termination message, look only at the end of a log.
"""

from collections.abc import Iterable

from runtelemetry.relay.notices import MARK, notice
from runtelemetry.relay.shapes import JUDGED_BYTES, TO_SHAPE

REPLAYED_LINES = 50
END_LINES = 20
_EXCEPTIONS, _OTHER_ERRORS, _LAST_LINES = 6, 4, 3  # With two streams, they fit in END_LINES.


class LastErrors:
    """Errors that differ only in their numbers count as one, so many ranks' echoes do not bury the cause."""

    def __init__(self) -> None:
        self._count = 0
        self._exceptions: dict[bytes, tuple[int, bytes]] = {}
        self._others: dict[bytes, tuple[int, bytes]] = {}

    def add(self, line: bytes, raises: bool) -> None:
        kept, most = (self._exceptions, _EXCEPTIONS) if raises else (self._others, _OTHER_ERRORS)
        line = line[:JUDGED_BYTES]
        shape = line.translate(TO_SHAPE, b"0123456789")
        kept.pop(shape, None)
        self._count += 1
        kept[shape] = self._count, line
        if len(kept) > most:
            del kept[next(iter(kept))]

    def lines(self) -> list[bytes]:
        return [line for _, line in sorted([*self._exceptions.values(), *self._others.values()])]


def replay(held: list[bytes]) -> bytes:
    if not held:
        return b""
    return notice("the trainer failed; here is the end of what was held back") + _quoted(b"held back", held)


def repeat_error(errors: LastErrors, stream_ends: list[bytes], log_end: bytes) -> bytes:
    """The last errors and each stream's last lines once more, unless the log already ends with them.

    An error need not look like one, as after `sys.exit("no data")`, and then it is mostly a last line.
    """
    error_lines = [line.rstrip() for line in errors.lines()]
    *stdout, stderr = ends = [_last_lines(end) for end in stream_ends]
    visible = b"\n".join(log_end.removesuffix(b"\n").split(b"\n")[-END_LINES:])
    if all(line in visible for line in error_lines + [lines[-1] for lines in ends if lines]):
        return b""
    lines = dict.fromkeys(line for lines in (*stdout, error_lines, stderr) for line in lines)
    return notice("the trainer failed; here are its last errors and lines again") + _quoted(b"again", lines)


def _last_lines(output: bytes) -> list[bytes]:
    lines = [line.rstrip() for line in output.splitlines() if line.strip() and not line.startswith(MARK)]
    return lines[-_LAST_LINES:]


def _quoted(label: bytes, lines: Iterable[bytes]) -> bytes:
    return b"".join(b"%s%s: %s\n" % (MARK, label, line[:JUDGED_BYTES].rstrip()) for line in lines)
