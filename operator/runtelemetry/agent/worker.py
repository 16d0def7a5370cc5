"""A thread that calls one sink, and goes on calling it whatever the sink does."""

import logging
import random
import threading
import time
from collections.abc import Callable

from runtelemetry.agent.context import Context, Sink
from runtelemetry.agent.redaction import describe
from runtelemetry.contract.record import SinkRecord

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30
LONGEST_DRAIN_PAUSE_SECONDS = 1.5
DRAIN_POLL_SECONDS = 0.1


class Worker:
    def __init__(
        self,
        name: str,
        create: Callable[[Context], Sink],
        context: Context,
        after_flush: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.context = name, context
        self._create, self._after_flush = create, after_flush
        self._sink: Sink | None = None
        self._failures = 0
        self._changed = threading.Condition()
        self._asked = self._answered = 0  # requests for a flush, and how many of them one has followed
        self._asked_at = 0.0
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        with self._changed:
            if self._asked == self._answered:
                self._asked_at = time.monotonic()
            self._asked += 1
            self._changed.notify_all()

    def record(self) -> SinkRecord:
        return self.context.feed.added_to(self.context.tally.record())

    @property
    def failing(self) -> bool:
        return self.context.tally.record().state == "failing"

    @property
    def finished(self) -> bool:
        """Whether a flush has succeeded since the last `wake`, and left nothing."""
        return self._asked == self._answered and not self.failing and not self._has_pending()

    def wait_for_flush(self, seconds: float) -> None:
        """The seconds count from the `wake`, so that a sink which hangs delays its callers only once."""
        with self._changed:
            timeout = self._asked_at + seconds - time.monotonic()
            self._changed.wait_for(lambda: self._asked == self._answered, timeout)

    def join(self, seconds: float) -> None:
        """After `stop.expire()`."""
        with self._changed:
            self._changed.notify_all()
        self._thread.join(seconds)

    def _run(self) -> None:
        stop = self.context.stop
        again: float | None = None
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._asked > self._answered or stop.expired, again)
                asked, draining = self._asked, stop.draining
            if stop.expired:
                return
            again = self._flush()
            with self._changed:
                self._answered = asked
                self._changed.notify_all()
            self._after_flush()
            if self._failures:
                self._back_off(draining)
                again = 0
            elif again is None and draining and not self.finished:
                again = DRAIN_POLL_SECONDS

    def _flush(self) -> float | None:
        tally = self.context.tally
        errors = tally.record().errors
        try:
            if self._sink is None:
                self._sink = self._create(self.context)
            again = self._sink.flush()
        except Exception as error:
            if not self.context.stop.expired:
                self._failures += 1
                tally.failed(error)
                if self._failures.bit_count() == 1:  # the 1st, 2nd, 4th...: an outage must not flood the log
                    log.warning("%s failed, and will try again: %s", self.name, describe(error))
            return None
        if self._failures:
            log.info("%s is working again", self.name)
        self._failures = 0
        if self.failing and tally.record().errors == errors and not self._has_pending():
            tally.recovered()
        return again

    def _has_pending(self) -> bool:
        own = self.context.tally.record()
        return bool(own.pending_items or own.pending_bytes) or not self.context.feed.empty

    def _back_off(self, draining: bool) -> None:
        """A new scan does not shorten the pause. The start of the last flush does."""
        stop = self.context.stop
        longest = LONGEST_DRAIN_PAUSE_SECONDS if draining else LONGEST_PAUSE_SECONDS
        pause = min(longest, FIRST_PAUSE_SECONDS * 2 ** min(self._failures - 1, 16)) * random.uniform(0.5, 1)
        with self._changed:
            self._changed.wait_for(lambda: stop.expired or stop.draining != draining, pause)
