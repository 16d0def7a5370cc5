"""A sink's running account of itself, which becomes its part of the delivery record."""

import threading
import time
from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec.structs import replace

from runtelemetry.agent.omissions import MAX_EXAMPLES, omission, printable, summed
from runtelemetry.agent.redaction import describe, redact
from runtelemetry.contract.record import SinkRecord

MAX_NOTES = 8


class Tally:
    """Safe to call from any thread. Pending watched files are not reported here: the feed knows them."""

    def __init__(self, earlier: SinkRecord | None = None) -> None:
        self._lock = threading.RLock()
        self._record = earlier or SinkRecord()
        self._pending_since: float | None = None
        self._sent_at = self._progressed_at = time.monotonic()
        self._failed_at = 0.0

    def sent(self, items: int = 0, size: int = 0, last_step: int | None = None) -> None:
        """The destination has acknowledged this much. Nothing else makes a sink healthy."""
        with self._lock:
            old = self._record
            self._update(
                state="ok",
                sent_items=old.sent_items + items,
                sent_bytes=old.sent_bytes + size,
                last_step=old.last_step if last_step is None else last_step,
            )
        self._sent_at = self._progressed_at = time.monotonic()

    def progressed(self) -> None:
        """Part of a long job is done. The last flush gives up on a sink that shows no progress."""
        self._progressed_at = time.monotonic()

    def stalled_seconds(self, since: float) -> float:
        """For how long nothing has been achieved. Progress that then ended in a failure does not count."""
        silent = time.monotonic() - max(since, self._progressed_at)
        fruitless = self._failed_at - max(since, self._sent_at) if self._record.state == "failing" else 0
        return max(silent, fruitless)

    def dropped(self, reason: str, example: str = "", size: int = 0, count: int = 1) -> None:
        """Wanted, and lost for good. `reason` comes from a small fixed set; `example` may be any text."""
        with self._lock:
            self._update(dropped=summed([*self._record.dropped, omission(reason, example, size, count)]))

    def skipped(self, reason: str, example: str = "", size: int = 0, count: int = 1) -> None:
        """Left out by a setting, or of a kind that the destination lacks."""
        with self._lock:
            self._update(skipped=summed([*self._record.skipped, omission(reason, example, size, count)]))

    def pending(self, items: int = 0, size: int = 0, examples: Iterable[str] = ()) -> None:
        """What now waits outside the feed, such as a console spool. It replaces the last such report."""
        names = tuple(map(printable, islice(examples, MAX_EXAMPLES)))
        with self._lock:
            self._update(pending_items=items, pending_bytes=size, pending_examples=names)
            self._pending_since = (self._pending_since or time.monotonic()) if items or size else None

    def locate(self, url: str) -> None:
        self._update(location=url)

    def note(self, text: str) -> None:
        """Tell the user something, once."""
        with self._lock:
            self._update(notes=tuple(dict.fromkeys([*self._record.notes, redact(text)]))[:MAX_NOTES])

    def failed(self, error: BaseException) -> None:
        """The supervisor calls this for an error that leaves `flush`; a sink, for one that it retries."""
        with self._lock:
            self._failed_at = time.monotonic()
            self._update(state="failing", errors=self._record.errors + 1, last_error=describe(error))

    def recovered(self) -> None:
        """Nothing is left to fail on."""
        with self._lock:
            self._update(state="ok" if self._record.sent_items or self._record.sent_bytes else "waiting")

    def record(self) -> SinkRecord:
        with self._lock:
            if self._pending_since is None:
                return self._record
            return replace(self._record, lag_seconds=time.monotonic() - self._pending_since)

    def _update(self, **changes: Any) -> None:
        with self._lock:
            self._record = replace(self._record, **changes)
