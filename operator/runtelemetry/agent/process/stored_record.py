"""Keeps the delivery record in the bucket, and enters the pod's start and end in its run's index.

A bucket may keep every version, so the pause between writes doubles. After the first, a write only ever
follows a change, which leaves an idle agent silent.
"""

from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.pipeline.stop import Clock
from runtelemetry.agent.process.reporting import health
from runtelemetry.backoff import Backoff
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Settings
from runtelemetry.errors import DeniedError
from runtelemetry.runs import index
from runtelemetry.stores import Store, layout

PAUSES = Backoff(30, 3600, jitter=0)
PAUSES_WITH_STEPS = Backoff(30, 300, jitter=0)  # Readers of the bucket take a run's latest values from here.
_URGENCY = 4  # A change of health is written this many times sooner.


class StoredRecord:
    def __init__(
        self,
        settings: Settings,
        store: Callable[[], Store],
        clock: Clock,
        record: Callable[[], DeliveryRecord],
        is_last: Callable[[], bool],
    ) -> None:
        """A record is called final throughout the last flush. `is_last` says that no other will follow."""
        assert settings.storage
        self._storage, self._key = settings.storage, layout.record_key(settings.storage, settings.identity)
        self._store, self._clock, self._record, self._is_last = store, clock, record, is_last
        self._written: DeliveryRecord | None = None
        self._written_at, self._writes = 0.0, 0
        self._entered = ""

    def flush(self) -> float | None:
        is_last, record = self._is_last(), self._record()
        if (seconds := self._seconds_until_due(record)) is not None and seconds <= 0:
            self._write(record)
            seconds = None
        if (entry := index.key_of(self._storage, replace(record, final=is_last))) != self._entered:
            with suppress(DeniedError):  # It may be there already, where nothing may be overwritten.
                self._store().put(entry, b"")
            self._entered = entry
        return seconds

    def _write(self, record: DeliveryRecord) -> None:
        data = msgspec.json.format(msgspec.json.encode(record)) + b"\n"
        try:
            self._store().put(self._key, data)
        except DeniedError:
            # Where nothing may be overwritten, a finished pod must not look vanished, nor a restart failed.
            if self._written and not record.final:
                raise
            self._store().put(layout.later_record_key(self._key, record.updated_at), data)
        self._written, self._written_at, self._writes = record, self._clock.now(), self._writes + 1

    def _seconds_until_due(self, record: DeliveryRecord) -> float | None:
        written = self._written
        if written is None:  # This first write shows at once if the store cannot be reached.
            return 0
        if record.final:
            # Writing the record is a request too, which must not call for another write.
            same = replace(record, updated_at=written.updated_at, requests=written.requests)
            return None if same == written else 0
        urgent = health(record) != health(written)
        if not urgent and _progress(record) == _progress(written):
            return None
        pauses = PAUSES_WITH_STEPS if _step(record) is not None and record.identity.speaks_for_run else PAUSES
        return self._written_at + pauses.pause(self._writes) / (_URGENCY if urgent else 1) - self._clock.now()


def _step(record: DeliveryRecord) -> int | None:
    return record.vitals.step if record.vitals else None


def _progress(record: DeliveryRecord) -> object:
    return _step(record), [(sink.sent_items, sink.sent_bytes, sink.dropped) for sink in record.sinks.values()]
