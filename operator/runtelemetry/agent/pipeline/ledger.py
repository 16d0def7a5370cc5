"""One sink's account of itself, which becomes its part of the delivery record.

The ledger counts each byte as written when it is first seen, and later as delivered, skipped or lost. What is
pending is not counted at all: it is whatever remains. So a byte that nobody accounts for stays pending, and
keeps the sink from being whole.
"""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from runtelemetry.agent.pipeline.redaction import describe, printable, redact
from runtelemetry.agent.pipeline.state import State
from runtelemetry.agent.pipeline.stop import Clock
from runtelemetry.contract import arithmetic
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import Omission, SinkRecord

TABLE = "ledgers"


def omission(reason: Reason, example: str = "", size: int = 0, count: int = 1) -> Omission:
    return Omission(reason.value, count, size, (printable(example),) if example else ())


class Ledger:
    """Safe to call from any thread."""

    def __init__(self, name: str, state: State, clock: Clock) -> None:
        # Each of these tells what waits now, and what counts as lost for as long as nothing changes.
        self.outstanding: list[Callable[[], SinkRecord]] = []
        self._name, self._clock, self._lock = name, clock, state.lock
        self._table = state.table(TABLE, SinkRecord)
        self.totals = self._saved = self._table.get(name) or SinkRecord()
        self._sent_at = self._progressed_at = self._failed_at = clock.now()
        state.before_save.append(self._save)

    def book(
        self,
        written: int = 0,
        delivered: int = 0,
        lost: Iterable[Omission] = (),
        skipped: Iterable[Omission] = (),
    ) -> None:
        """Count bytes of the trainer's files. A negative amount takes back what was counted before."""
        with self._lock:
            old = self.totals
            self._update(
                written_bytes=old.written_bytes + written,
                delivered_bytes=old.delivered_bytes + delivered,
                dropped=arithmetic.add_omissions([*old.dropped, *lost]) if lost else old.dropped,
                skipped=arithmetic.add_omissions([*old.skipped, *skipped]) if skipped else old.skipped,
            )

    def sent(self, items: int = 0, size: int = 0, last_step: int | None = None) -> None:
        """The destination has acknowledged a request. Nothing else makes a sink healthy."""
        with self._lock:
            old = self.totals
            highest = max((step for step in (old.last_step, last_step) if step is not None), default=None)
            self._update(
                state="ok",
                sent_items=old.sent_items + items,
                sent_bytes=old.sent_bytes + size,
                last_step=highest,
            )
        self._sent_at = self._progressed_at = self._clock.now()

    def progressed(self) -> None:
        """Part of a long job is done. The last flush gives up on a sink that shows no progress."""
        self._progressed_at = self._clock.now()

    def stalled_seconds(self, since: float) -> float:
        """For how long nothing has been achieved. Progress that then ended in a failure does not count."""
        silent = self._clock.now() - max(since, self._progressed_at)
        fruitless = self._failed_at - max(since, self._sent_at) if self.totals.state == "failing" else 0
        return max(silent, fruitless)

    def locate(self, url: str) -> None:
        self._update(location=url)

    def note(self, text: str) -> None:
        """Tell the user something, once."""
        bounds = arithmetic.IN_RECORD
        with self._lock:
            self._update(
                notes=arithmetic.few([*self.totals.notes, redact(text)], bounds.notes, bounds.text_length)
            )

    def failed(self, error: BaseException) -> None:
        """The worker calls this for an error that leaves `flush`, and a sink for one that it retries."""
        with self._lock:
            self._failed_at = self._clock.now()
            self._update(state="failing", errors=self.totals.errors + 1, last_error=describe(error))

    def recovered(self) -> None:
        """Nothing is left to fail on."""
        self._update(state="ok" if self.totals.sent_bytes or self.totals.delivered_bytes else "waiting")

    def record(self) -> SinkRecord:
        with self._lock:
            record = arithmetic.add([self.totals, *(part() for part in self.outstanding)])
        return replace(record, pending_bytes=max(0, record.written_bytes - record.settled_bytes))

    def _update(self, **changes: Any) -> None:
        with self._lock:
            self.totals = replace(self.totals, **changes)

    def _save(self) -> None:
        if self.totals != self._saved:
            self._saved = self.totals
            self._table.put(self._name, self.totals)
