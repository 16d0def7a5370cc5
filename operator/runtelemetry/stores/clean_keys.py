"""The objects that cannot have left anything behind, so that tidying them needs no search."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_KEYS = 2048


class CleanKeys:
    """A key is clean if this process created it, and no write to it has failed since."""

    def __init__(self) -> None:
        self._keys: dict[str, None] = {}  # oldest first
        self._lock = threading.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    @contextmanager
    def writing(self, key: str, creates: bool = False) -> Iterator[None]:
        if creates:
            with self._lock:
                self._keys[key] = None
                if len(self._keys) > _MOST_KEYS:
                    del self._keys[next(iter(self._keys))]
        try:
            yield
        except BaseException:
            with self._lock:
                self._keys.pop(key, None)
            raise

    def doubt_all(self) -> None:
        """For when some clearing up has failed."""
        with self._lock:
            self._keys.clear()
