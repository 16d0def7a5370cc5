"""Paces one sink's use of one quota. All rates are per minute."""

import math
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from runtelemetry.backoff import Backoff

BURST_MINUTES = 0.25
MAX_PAUSE_SECONDS = 60
MAX_CLOSING_PAUSE_SECONDS = 2
SLOWEST_PACE = 1 / 16
HEADROOM = 1.15  # asked for on top of what is being used
HELD_BACK_SECONDS = 30  # for how long a wait counts as a sign that the lease is too small


@dataclass(frozen=True)
class Terms:
    """What a pod may use when no lease says otherwise."""

    unshared: float = math.inf  # with no controller, or no quota to share
    starting: float = math.inf  # until the controller first answers
    opening_balance: float = 0  # lets a pod set itself up in the meantime
    closing: float = math.inf  # at least this for the last flush, since what waits then is lost


class Limiter:
    """A token bucket that may go into debt, so that a batch of any size can pass. Safe across threads.

    Wait until `delay()` is zero, `spend` the amount, make the call, then say `accepted()` or `exhausted()`.
    """

    def __init__(
        self,
        terms: Terms,
        own_limit: float | None,
        *,
        leased: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._terms = terms
        self._clock = clock
        self._lock = threading.Lock()
        self._own_limit = self._ceiling = math.inf if own_limit is None else own_limit
        self._share = terms.starting if leased else terms.unshared
        self._floor = 0.0
        self._pace = 1.0
        self._refusals = 0
        self._max_pause = MAX_PAUSE_SECONDS
        self._updated = self._paused_until = clock()
        self._held_back_at = -math.inf
        self._recent_use = 0.0
        self._balance = max(self._burst, min(terms.opening_balance, self._ceiling * BURST_MINUTES))
        self.lease: float | None = None
        self.backlog = 0.0  # set by the sink: how much it would spend right now if it could

    def delay(self) -> float:
        """Seconds until the next call may go. A new lease can shorten it, so wait in slices and ask again."""
        with self._lock:
            now = self._advance()
            if self._balance < 0:
                self._held_back_at = now
            return max(self._paused_until - now, self._seconds_in_debt)

    def spend(self, amount: float = 1) -> None:
        with self._lock:
            self._advance()
            self._balance -= amount
            self._recent_use += amount

    def accepted(self) -> None:
        with self._lock:
            self._advance()
            self._refusals = 0
            self._pace = min(1.0, self._pace * 1.5)

    def exhausted(self) -> None:
        """Google said RESOURCE_EXHAUSTED: pause, and come back at half the pace."""
        with self._lock:
            now = self._advance()
            self._refusals += 1
            self._paused_until = now + Backoff(1, self._max_pause).pause(self._refusals)
            self._pace = max(SLOWEST_PACE, self._pace / 2)

    def grant(self, lease: float | None, live_limit: float | None) -> None:
        """Take the controller's answer. It stands until the next one, however long that takes."""
        with self._lock:
            self._advance()
            before = self._burst
            self.lease = lease
            self._share = self._terms.unshared if lease is None else lease
            self._ceiling = min(self._own_limit, math.inf if live_limit is None else live_limit)
            self._resize(before)

    def close(self, spread_seconds: float) -> None:
        """The last flush has begun. A job's pods end together, so those short of quota take turns."""
        with self._lock:
            now = self._advance()
            turn = min(self._seconds_in_debt, random.uniform(0, spread_seconds))
            self._max_pause = MAX_CLOSING_PAUSE_SECONDS
            self._paused_until = max(min(self._paused_until, now + self._max_pause), now + turn)
            before = self._burst
            self._floor = self._terms.closing
            self._resize(before)

    def demand(self) -> float:
        """The lease to ask for."""
        with self._lock:
            now = self._advance()
            wanted = self._recent_use * HEADROOM + self.backlog
            if now - self._held_back_at < HELD_BACK_SECONDS and math.isfinite(self._rate):
                wanted = max(wanted, self._rate * 1.5, self._terms.opening_balance)
            return min(wanted, self._ceiling)

    @property
    def _rate(self) -> float:
        return min(self._ceiling, max(self._share, self._floor)) * self._pace

    @property
    def _burst(self) -> float:
        return self._rate * BURST_MINUTES

    @property
    def _seconds_in_debt(self) -> float:
        if self._balance >= 0:
            return 0
        return -self._balance / self._rate * 60 if self._rate else math.inf

    def _advance(self) -> float:
        now = self._clock()
        minutes = (now - self._updated) / 60
        self._updated = now
        self._recent_use *= math.exp(-minutes)
        if minutes and self._balance < self._burst:
            self._balance = min(self._burst, self._balance + self._rate * minutes)
        return now

    def _resize(self, burst_before: float) -> None:
        """A larger share can be used at once, and a smaller one takes back what was saved up."""
        if self._burst > burst_before:
            self._balance += self._burst - burst_before
        self._balance = min(self._balance, self._burst)
