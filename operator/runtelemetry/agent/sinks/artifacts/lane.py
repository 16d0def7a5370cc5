"""A few threads that work through a list of files which can be replaced at any time."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from runtelemetry.agent.sources.files import WatchedFile


class Lane:
    """Unlike an executor's, its queue can be reordered, and its threads never delay the process's exit."""

    def __init__(self, width: int, work: Callable[[WatchedFile], None]) -> None:
        self._width, self._work = width, work
        self._changed = threading.Condition()
        self._queue: deque[WatchedFile] = deque()
        self._running: set[str] = set()

    def running(self) -> set[str]:
        with self._changed:
            return set(self._running)

    def assign(self, files: Iterable[WatchedFile]) -> None:
        """Replace what is waiting. None of `files` may be running."""
        with self._changed:
            self._queue = deque(files)
            while len(self._running) < self._width and (file := self._take()):
                threading.Thread(target=self._run, args=[file], name="artifact", daemon=True).start()

    def wait(self, seconds: float) -> bool:
        """Whether all the work is done."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._running, seconds)

    def _take(self) -> WatchedFile | None:
        if not self._queue:
            return None
        self._running.add(self._queue[0].name)
        return self._queue.popleft()

    def _run(self, file: WatchedFile | None) -> None:
        while file:
            self._work(file)
            with self._changed:
                self._running.remove(file.name)
                file = self._take()
                if not self._running:
                    self._changed.notify_all()
