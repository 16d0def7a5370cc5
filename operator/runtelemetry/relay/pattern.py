"""A user's own step pattern, on a CPU allowance, so that no pattern can stall the trainer."""

import re
import signal
from time import thread_time
from types import FrameType

from runtelemetry.relay.shapes import COLOURS

SEARCHED_BYTES = 512  # of each line. It bounds the work that `re` does between two looks at its signals.
_MOST_SECONDS = 0.25
_SECONDS_EARNED_PER_LINE = 25e-6


class _OutOfTimeError(Exception):
    pass


class StepPattern:
    """Make it and call it on the main thread, which is where Python runs signal handlers."""

    def __init__(self, pattern: str) -> None:
        self.problem = ""  # why the pattern is no longer used
        self._pattern: str | None = pattern
        self._seconds = _MOST_SECONDS
        self._timing = False
        signal.signal(signal.SIGVTALRM, self._interrupt)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])

    def find_steps(self, lines: list[bytes]) -> list[tuple[str, int] | None]:
        if self._pattern is not None:
            try:
                return self._timed(self._pattern, lines)
            except _OutOfTimeError:
                self.problem = "it is too slow; look for a repeat inside a repeat, such as (a+)+"
            except (re.error, IndexError) as error:
                self.problem = f"it must be a regular expression with the step in a group: {error}"
            self._pattern = None
        return [None] * len(lines)

    def _timed(self, pattern: str, lines: list[bytes]) -> list[tuple[str, int] | None]:
        allowed = min(_MOST_SECONDS, self._seconds + len(lines) * _SECONDS_EARNED_PER_LINE)
        started = thread_time()
        self._timing = True
        # The timer counts our own CPU time, so a busy machine is not blamed on the pattern.
        signal.setitimer(signal.ITIMER_VIRTUAL, allowed)
        try:
            steps = _steps(re.compile(pattern), lines)
        finally:
            self._timing = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        self._seconds = allowed - (thread_time() - started)
        if self._seconds <= 0:
            raise _OutOfTimeError
        return steps

    def _interrupt(self, _number: int, _frame: FrameType | None) -> None:
        if self._timing:
            raise _OutOfTimeError


def _steps(pattern: re.Pattern[str], lines: list[bytes]) -> list[tuple[str, int] | None]:
    texts = [line[:SEARCHED_BYTES].decode("utf-8", "replace").rstrip("\r\n") for line in lines]
    matches = [pattern.search(COLOURS.sub("", text) if "\x1b" in text else text) for text in texts]
    group = pattern.groupindex.get("step", 1)
    return [
        (found.string[: found.start(group)], int(number))
        if found and (number := (found[group] or "").replace(",", "")).isdecimal()
        else None
        for found in matches
    ]
