"""Runs blocking code in threads that take turns, on a clock that moves only when all of them sleep."""

import heapq
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from runtelemetry.agent.pipeline.stop import Clock


class SimulatedTime(Clock):
    def __init__(self):
        self._now = 0.0
        self._sleepers = []
        self._order = itertools.count()

    def now(self):
        return self._now

    def run(self, actors):
        """Call each function in a thread of its own, and wait for all."""

        def act(actor, turn):
            turn.acquire()
            try:
                actor()
            finally:
                self._wake_next()

        with ThreadPoolExecutor(len(actors)) as threads:
            acts = [threads.submit(act, actor, self._turn_in(0)) for actor in actors]
            self._wake_next()
            for each in acts:
                each.result()

    def sleep(self, seconds, until=None):
        turn = self._turn_in(max(seconds, 0.001))
        self._wake_next()
        turn.acquire()

    def _turn_in(self, seconds):
        turn = threading.Lock()
        turn.acquire()
        heapq.heappush(self._sleepers, (self._now + seconds, next(self._order), turn))
        return turn

    def _wake_next(self):
        if self._sleepers:
            self._now, _, turn = heapq.heappop(self._sleepers)
            turn.release()
