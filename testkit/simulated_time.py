"""Runs blocking code in threads that take turns, on a clock that moves only when all of them sleep."""

import heapq
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from runtelemetry.agent.pipeline.stop import Clock


class SimulatedTime(Clock):
    """Each thread sleeps on a pipe. Linux keeps those that sleep on locks in a few lists, which it searches
    at every wake-up, so that a turn would cost in proportion to the number of threads."""

    def __init__(self):
        self._now = 0.0
        self._sleepers = []
        self._order = itertools.count()
        self._own = threading.local()
        self._errors = []

    def now(self):
        return self._now

    def run(self, actors, timers=()):
        """Call each actor in a thread of its own, and wait for all.

        A timer needs no thread: it is a generator that yields the seconds for which it would sleep.
        """

        def act(actor, pipe):
            self._own.pipe = pipe
            os.read(pipe[0], 1)
            try:
                actor()
            finally:
                self._wake_next()

        pipes = [os.pipe() for _ in actors]
        for sleeper in (*timers, *(pipe[1] for pipe in pipes)):
            self._schedule(0, sleeper)
        with ThreadPoolExecutor(len(actors)) as threads:
            acts = [threads.submit(act, *each) for each in zip(actors, pipes, strict=True)]
            self._wake_next()
        for end in itertools.chain(*pipes):
            os.close(end)
        for error in filter(None, [*self._errors, *(each.exception() for each in acts)]):
            raise error

    def sleep(self, seconds, until=None):
        self._schedule(max(seconds, 0.001), self._own.pipe[1])
        self._wake_next()
        os.read(self._own.pipe[0], 1)

    def _schedule(self, seconds, sleeper):
        heapq.heappush(self._sleepers, (self._now + seconds, next(self._order), sleeper))

    def _wake_next(self):
        while self._sleepers:
            self._now, _, sleeper = heapq.heappop(self._sleepers)
            if isinstance(sleeper, int):
                os.write(sleeper, b".")
                return
            try:
                self._schedule(max(next(sleeper), 0.001), sleeper)
            except StopIteration:
                pass
            except Exception as error:  # The other sleepers must still be woken.
                self._errors.append(error)
