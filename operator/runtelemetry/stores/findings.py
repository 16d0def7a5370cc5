"""What has been found out about a store. What it can do is kept, and what it cannot is asked again later."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from runtelemetry.backoff import Backoff

T = TypeVar("T")

_ASK_AGAIN = Backoff(first=600, longest=3600, jitter=0.1)


class _Finding(NamedTuple):
    answer: Any
    shortcoming: str  # a sentence for the user, or empty if the answer is the best one
    good_until: float
    times_found: int


class Findings:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._found: dict[str, _Finding] = {}
        self._asking = threading.RLock()

    def answer(self, question: str, ask: Callable[[], tuple[T, str]]) -> T:
        """`ask` gives an answer and its shortcoming. If it raises, nothing is remembered."""
        if (found := self._fresh(question)) is None:
            with self._asking:  # so that threads share one probe
                found = self._fresh(question) or self._keep(question, *ask())
        answer: T = found.answer
        return answer

    def asked(self, question: str) -> bool:
        return question in self._found

    def lacks(self, ability: str) -> bool:
        """Whether it was refused so lately that it is not worth another try."""
        found = self._fresh(ability)
        return bool(found and found.shortcoming)

    def refused(self, ability: str, shortcoming: str) -> None:
        self._keep(ability, False, shortcoming)

    def forget(self, *questions: str) -> None:
        for question in questions:
            self._found.pop(question, None)

    def shortcomings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (each.shortcoming for each in self._found.copy().values()))))

    def _fresh(self, question: str) -> _Finding | None:
        found = self._found.get(question)
        return found if found and self._clock() < found.good_until else None

    def _keep(self, question: str, answer: object, shortcoming: str) -> _Finding:
        former = self._found.get(question)
        times = former.times_found + 1 if former else 1
        good_until = self._clock() + _ASK_AGAIN.pause(times) if shortcoming else math.inf
        found = self._found[question] = _Finding(answer, shortcoming, good_until, times)
        return found
