"""A user's own step pattern, on a CPU allowance. Only a pod that has one imports this."""

from time import thread_time

import regex

from runtelemetry.relay.pattern import SEARCHED_BYTES

_MOST_SECONDS = 1.0
_SECONDS_EARNED_PER_LINE = 200e-6


class StepPattern:
    def __init__(self, pattern: str) -> None:
        self.problem = ""
        self._seconds = _MOST_SECONDS
        try:
            self._pattern = regex.compile(pattern)
        except regex.error as error:
            self.problem = f"it is not a regular expression: {error}"

    def find(self, text: str) -> tuple[int, slice, dict[str, str | None]] | None:
        """The step, where it stands, and the other named groups."""
        if self.problem or not self._pattern.groups:
            return None
        began = thread_time()
        try:
            found = self._pattern.search(text[:SEARCHED_BYTES], timeout=_MOST_SECONDS, concurrent=True)
        except TimeoutError:
            found, self._seconds = None, -_MOST_SECONDS
        self._seconds = min(_MOST_SECONDS, self._seconds + _SECONDS_EARNED_PER_LINE) - (thread_time() - began)
        if self._seconds < 0:
            self.problem = "it is too slow; look for a repeat inside a repeat, such as (a+)+"
        groups = self._pattern.groupindex
        group = groups.get("step", 1)
        digits = (found[group] or "").replace(",", "") if found else ""
        if not (found and digits.isdecimal() and len(digits) <= 18):
            return None
        others = {name: found[name] for name, index in groups.items() if index != group}
        return int(digits), slice(*found.span(group)), others
