"""A few threads that work through a list of files which can be replaced at any time."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from runtelemetry.agent.sinks.artifacts.ledger import Sent
from runtelemetry.agent.sources.files import WatchedFile


class Job(NamedTuple):
    file: WatchedFile
    wanted: str  # the key that the rules give it
    earlier: Sent | None


class Lane:
    """Unlike an executor's, its queue can be reordered, and its threads never delay the process's exit."""

    def __init__(self, width: int, work: Callable[[Job], None]) -> None:
        self._width, self._work = width, work
        self._changed = threading.Condition()
        self._queue: deque[Job] = deque()
        self._running: set[str] = set()

    def running(self) -> set[str]:
        with self._changed:
            return set(self._running)

    def assign(self, jobs: Iterable[Job]) -> None:
        """Replace what is waiting. None of `jobs` may be running."""
        with self._changed:
            self._queue = deque(jobs)
            while len(self._running) < self._width and (job := self._take()):
                threading.Thread(target=self._run, args=[job], name="artifact", daemon=True).start()

    def wait(self, seconds: float) -> bool:
        """Whether all the work is done."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._running, seconds)

    def _take(self) -> Job | None:
        if not self._queue:
            return None
        self._running.add(self._queue[0].file.name)
        return self._queue.popleft()

    def _run(self, job: Job | None) -> None:
        while job:
            self._work(job)
            with self._changed:
                self._running.remove(job.file.name)
                job = self._take()
                if not self._running:
                    self._changed.notify_all()
