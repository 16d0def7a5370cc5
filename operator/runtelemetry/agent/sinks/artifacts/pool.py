"""A few threads that work through a list of files, which can be replaced at any time."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from runtelemetry.agent.pipeline.entry import Entry


class Pool:
    """Unlike an executor's, its queue can be reordered, and its threads never delay the process's exit."""

    def __init__(self, width: int, work: Callable[[Entry], None]) -> None:
        self._width, self._work = width, work
        self._changed = threading.Condition()
        self._queue: deque[Entry] = deque()
        self._running: list[str] = []
        self._escaped: BaseException | None = None

    def running(self) -> set[str]:
        """The names of the files that are being sent."""
        with self._changed:
            return set(self._running)

    def assign(self, entries: Iterable[Entry]) -> None:
        """Replace what is waiting."""
        with self._changed:
            self._queue = deque(entries)
            while len(self._running) < self._width and (entry := self._take()):
                threading.Thread(
                    target=self._run, args=[entry, entry.name], name="artifact", daemon=True
                ).start()

    def wait(self, seconds: float) -> bool:
        """Whether all the work is done. What ended one of the threads is raised here."""
        with self._changed:
            done = self._changed.wait_for(lambda: not self._running, seconds)
            if done and (error := self._escaped):
                self._escaped = None
                raise error
            return done

    def _take(self) -> Entry | None:
        if not self._queue:
            return None
        self._running.append(self._queue[0].name)
        return self._queue.popleft()

    def _run(self, entry: Entry | None, name: str) -> None:
        while entry:
            try:
                self._work(entry)
            except BaseException as error:
                self._escaped = error
                self.assign(())
            with self._changed:
                self._running.remove(name)
                if entry := self._take():
                    name = self._running[-1]
                elif not self._running:
                    self._changed.notify_all()
