"""Calls one job when it is due, and goes on calling it whatever the job does."""

import logging
import threading
from collections.abc import Callable

from runtelemetry.agent.pipeline.context import Job
from runtelemetry.agent.pipeline.ledger import Ledger
from runtelemetry.agent.pipeline.redaction import describe
from runtelemetry.agent.pipeline.stop import Clock, Stop
from runtelemetry.backoff import Backoff

log = logging.getLogger(__name__)

RETRY, RETRY_AT_THE_END = Backoff(0.5, 30), Backoff(0.5, 1.5)
DRAIN_POLL_SECONDS = 0.1


class Worker:
    """It has a thread of its own once it is started. Until then, its owner may call `take_turn`."""

    def __init__(
        self,
        name: str,
        create: Callable[[], Job],
        ledger: Ledger,
        clock: Clock,
        stop: Stop,
        after_flush: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.ledger = name, ledger
        self._create, self._clock, self._stop, self._after_flush = create, clock, stop, after_flush
        self._job: Job | None = None
        self._failures = 0
        self._changed = threading.Condition()
        # These count the calls of `wake`, and those that a flush has followed.
        self._asked = self._answered = 0
        self._asked_at = 0.0
        self._again_at: float | None = None
        self._was_draining = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        with self._changed:
            if self._asked == self._answered:
                self._asked_at = self._clock.now()
            self._asked += 1
            self._changed.notify_all()

    @property
    def failing(self) -> bool:
        return self.ledger.totals.state == "failing"

    @property
    def finished(self) -> bool:
        """Whether a flush has succeeded since the last `wake`, and left nothing that another could send."""
        return self._asked == self._answered and not (self.failing or self.ledger.record().pending_items)

    @property
    def is_due(self) -> bool:
        return not self._stop.expired and self._seconds_until_due() == 0

    def _seconds_until_due(self) -> float | None:
        """A new scan does not shorten the pause after a failure. The start of the last flush does."""
        paused = self._failures and self._stop.draining == self._was_draining
        if self._asked > self._answered and not paused:
            return 0
        return None if self._again_at is None else max(0, self._again_at - self._clock.now())

    def take_turn(self) -> None:
        asked, self._was_draining = self._asked, self._stop.draining
        errors = self.ledger.totals.errors
        try:
            self._job = self._job or self._create()
            again = self._job.flush()
            if (
                self.failing
                and self.ledger.totals.errors == errors
                and not self.ledger.record().pending_items
            ):
                self.ledger.recovered()
            if self._failures:
                log.info("%s is working again", self.name)
            self._failures = 0
        except Exception as error:
            again = self._fail(error)
        try:
            self._after_flush()
        except Exception as error:
            again = self._fail(error)
        with self._changed:
            self._answered = asked
            if again is None and self._was_draining and not self.finished:
                again = DRAIN_POLL_SECONDS
            self._again_at = None if again is None else self._clock.now() + again
            self._changed.notify_all()

    def wait_for_flush(self, seconds: float) -> None:
        """The seconds count from the `wake`, so that a job which hangs delays its callers only once."""
        if self._asked != self._answered and self._thread.is_alive():
            with self._changed:
                timeout = self._asked_at + seconds - self._clock.now()
                self._changed.wait_for(lambda: self._asked == self._answered, timeout)

    def join(self, seconds: float) -> None:
        """Call this once `stop` has expired."""
        with self._changed:
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join(max(0, seconds))

    def _run(self) -> None:
        while True:
            with self._changed:
                while not self._stop.expired and (seconds := self._seconds_until_due()) != 0:
                    self._changed.wait(seconds)
            if self._stop.expired:
                return
            self.take_turn()

    def _fail(self, error: Exception) -> float | None:
        if self._stop.expired:
            return None
        self._failures += 1
        self.ledger.failed(error)
        if self._failures.bit_count() == 1:  # Only the 1st, 2nd, 4th and so on, lest an outage flood the log.
            log.warning("%s failed, and will try again: %s", self.name, describe(error))
        return (RETRY_AT_THE_END if self._was_draining else RETRY).pause(self._failures)
