"""Keeps the delivery record in the bucket.

A bucket may keep every version, so the pause between writes doubles up to an hour. A write only ever
follows a change, which leaves an idle agent silent.
"""

from collections.abc import Callable

import msgspec

from runtelemetry.agent.pipeline.stop import Clock
from runtelemetry.agent.process.reporting import health
from runtelemetry.backoff import Backoff
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.errors import DeniedError
from runtelemetry.stores import Store, layout

PAUSES = Backoff(30, 3600, jitter=0)
_URGENCY = 4  # A change of health is written this many times sooner.


class StoredRecord:
    def __init__(
        self, store: Callable[[], Store], key: str, clock: Clock, record: Callable[[], DeliveryRecord]
    ) -> None:
        self._store, self._key, self._clock, self._record = store, key, clock, record
        self._written: DeliveryRecord | None = None
        self._written_at, self._writes = 0.0, 0

    def flush(self) -> float | None:
        record = self._record()
        if (seconds := self._seconds_until_due(record)) is None or seconds > 0:
            return seconds
        data = msgspec.json.format(msgspec.json.encode(record)) + b"\n"
        try:
            self._store().put(self._key, data)
        except DeniedError:  # Where nothing may be overwritten, a finished pod must not look vanished.
            if not record.final:
                raise
            self._store().put(layout.later_record_key(self._key, record.updated_at), data)
        self._written, self._written_at, self._writes = record, self._clock.now(), self._writes + 1
        return None

    def _seconds_until_due(self, record: DeliveryRecord) -> float | None:
        written = self._written
        if written is None:
            return (
                0 if record.final or any(sink.state != "waiting" for sink in record.sinks.values()) else None
            )
        if record.final:
            same = msgspec.structs.replace(record, updated_at=written.updated_at, requests=written.requests)
            return None if same == written else 0
        urgent = health(record) != health(written)
        if not urgent and _progress(record) == _progress(written):
            return None
        return self._written_at + PAUSES.pause(self._writes) / (_URGENCY if urgent else 1) - self._clock.now()


def _progress(record: DeliveryRecord) -> object:
    return [(sink.sent_items, sink.sent_bytes, sink.dropped) for sink in record.sinks.values()]
