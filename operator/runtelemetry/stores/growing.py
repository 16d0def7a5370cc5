"""Growing an object in place, for all who append: event streams, the console's archive and text files.

A store may refuse in any words, or in none. So an append that fails while the object stays as it was means
that objects cannot grow here. The caller then writes whole objects, and growth is tried again later.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from runtelemetry.errors import ConflictError, DeniedError, ServiceError, UnsupportedError
from runtelemetry.stores.base import Metadata, Store, Stored

log = logging.getLogger(__name__)

SECONDS_BEFORE_GROWING_AGAIN = 600  # The refusal may have been a passing one, such as a role being edited.
STOPPED_GROWING_SECONDS = 600  # After this long, an object's staging is not worth keeping.
FAILURES_OF_A_REFUSAL = 3
TIDIED_AT_ONCE = 32


class Appender:
    """Safe across threads, for as long as each object is grown by one at a time."""

    def __init__(self, store: Store, now: Callable[[], float]) -> None:
        self.refusal = ""  # What the store said when it last refused.
        self._store, self._now = store, now
        self._refused_until = -float("inf")
        self._failures: dict[str, int] = {}
        self._untidy: dict[str, float] = {}  # When each key was last worked on.

    @property
    def can_append(self) -> bool:
        return self._now() >= self._refused_until

    def append(self, current: Stored, tail: IO[bytes], size: int, metadata: Metadata) -> Stored:
        """A refusal is a ConflictError too, since it may have met the SDK's repeat of a write that won."""
        self.mark_untidy(current.key)
        try:
            grown = self._store.append(current, tail, size, metadata)
        except ServiceError as error:
            failures = self._failures[current.key] = self._failures.get(current.key, 0) + 1
            if isinstance(error, DeniedError | UnsupportedError) or failures >= FAILURES_OF_A_REFUSAL:
                del self._failures[current.key]
                # In an outage this look fails too, so an outage is never taken for a refusal.
                found = self._store.head(current.key)
                if found and found.tag == current.tag:
                    self.refuse(error)
                raise ConflictError(str(error)) from error
            raise
        self._failures.pop(current.key, None)
        return grown

    def refuse(self, error: Exception) -> None:
        self.refusal = str(error).rpartition(": ")[2]
        self._refused_until = self._now() + SECONDS_BEFORE_GROWING_AGAIN

    def mark_untidy(self, key: str) -> None:
        self._untidy[key] = self._now()

    def tidy(self, idle_seconds: float) -> None:
        """Remove the staging of objects that have stopped growing. A failure loses nothing, so it is none."""
        keys = [key for key, at in self._untidy.copy().items() if self._now() - at >= idle_seconds]
        try:
            if keys:  # One goes first and alone, so that an outage costs one request.
                self._tidy(keys.pop())
            if keys:
                with ThreadPoolExecutor(TIDIED_AT_ONCE) as pool:
                    list(pool.map(self._tidy, keys))
        except ServiceError as error:
            log.info("Leaving staging objects for later: %s", type(error).__name__)

    def _tidy(self, key: str) -> None:
        self._store.tidy(key)
        del self._untidy[key]

    def seal(self, key: str) -> None:
        """This object will not grow again, so the next `tidy` may clear up after it."""
        if key in self._untidy:
            self._untidy[key] = -float("inf")
