"""Keeps the delivery record in the bucket.

A bucket may keep every version, so the pause between writes doubles up to an hour. A write only ever
follows a flush that changed something, which leaves an idle agent silent.
"""

from collections.abc import Callable
from functools import cached_property
from time import monotonic

import msgspec

from runtelemetry.agent.context import Context
from runtelemetry.agent.reporting import health
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Storage
from runtelemetry.stores import Store, layout, pod_store

FIRST_PAUSE_SECONDS = 30
LONGEST_PAUSE_SECONDS = 3600
_URGENCY = 4  # how many times sooner a change of health is written


def _progress(record: DeliveryRecord) -> object:
    return [(sink.sent_items, sink.sent_bytes, sink.dropped) for sink in record.sinks.values()]


class BucketRecord:
    """A sink, so that it has a thread and retries of its own."""

    def __init__(self, context: Context, storage: Storage, record: Callable[[], DeliveryRecord]) -> None:
        self._context, self._storage, self._record = context, storage, record
        self._written: DeliveryRecord | None = None
        self._written_at = self._pause = 0.0
        self._seen: DeliveryRecord | None = None

    def flush(self) -> None:
        record = self._record()
        if self._is_due(record):
            key = layout.record_key(self._storage, record.identity)
            self._store.put(key, msgspec.json.format(msgspec.json.encode(record)) + b"\n")
            self._written, self._written_at = record, monotonic()
            self._pause = min(LONGEST_PAUSE_SECONDS, 2 * self._pause or FIRST_PAUSE_SECONDS)
        self._seen = record

    def _is_due(self, record: DeliveryRecord) -> bool:
        if record.final:
            return self._written is None or _timeless(record) != _timeless(self._written)
        if self._written is None:
            return any(sink.state != "waiting" for sink in record.sinks.values())
        if self._seen and (health(record), _progress(record)) == (health(self._seen), _progress(self._seen)):
            return False
        urgency = 1 if health(record) == health(self._written) else _URGENCY
        return (monotonic() - self._written_at) * urgency >= self._pause

    @cached_property
    def _store(self) -> Store:
        return pod_store(self._storage, self._context.settings.identity)


def _timeless(record: DeliveryRecord) -> DeliveryRecord:
    return msgspec.structs.replace(record, updated_at=0)
