"""Fits a delivery record into a number of bytes of JSON: a termination message, or a check-in."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from runtelemetry.contract.record import DeliveryRecord, Omission, SinkRecord
from runtelemetry.contract.settings import Identity


def shortened_to(size: int, record: DeliveryRecord) -> DeliveryRecord:
    """Words give way before numbers do, so the record never looks better than it was."""
    for candidate in _ever_shorter(record):
        if len(msgspec.json.encode(candidate)) <= size:
            break
    return candidate


def _ever_shorter(record: DeliveryRecord) -> Iterator[DeliveryRecord]:
    yield record
    for most, length in ((2, 300), (1, 200), (1, 60), (0, 40)):
        sinks = {name: _shortened(sink, most, length) for name, sink in record.sinks.items()}
        yield replace(record, sinks=sinks, notes=_cut(record.notes, most, length))
    # The controller knows the pod's identity and locations without being told.
    sinks = {name: _numbers_only(sink) for name, sink in record.sinks.items()}
    yield replace(record, sinks=sinks, notes=(), identity=Identity("", ""))


def _shortened(sink: SinkRecord, most: int, length: int) -> SinkRecord:
    return replace(
        sink,
        pending_examples=_cut(sink.pending_examples, most, length),
        dropped=tuple(replace(each, examples=_cut(each.examples, most, length)) for each in sink.dropped),
        skipped=tuple(replace(each, examples=_cut(each.examples, most, length)) for each in sink.skipped),
        last_error=sink.last_error[:length],
        notes=_cut(sink.notes, most, length),
    )


def _numbers_only(sink: SinkRecord) -> SinkRecord:
    lost = Omission(
        "other", sum(each.count for each in sink.dropped), sum(each.bytes for each in sink.dropped)
    )
    return replace(_shortened(sink, 0, 0), location="", skipped=(), dropped=(lost,) if sink.dropped else ())


def _cut(texts: tuple[str, ...], most: int, length: int) -> tuple[str, ...]:
    return tuple(text[:length] for text in texts[:most])
