"""Sums of delivery records. A sum is no larger than one record, whatever went into it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import msgspec
from msgspec.structs import replace

from runtelemetry.api.status import SinkStatus
from runtelemetry.contract.record import DeliveryRecord, Omission, SinkName, SinkRecord, SinkState

Sinks = Mapping[SinkName, SinkRecord]

UNDELIVERED = "undelivered"  # still pending when its pod ended
_MOST_REASONS = 8
_MOST_TEXTS = 3
_LONGEST_TEXT = 400
_LONGEST_REASON = 40
_LARGEST = 2**63 - 1  # what the API server stores
_WORST_FIRST: tuple[SinkState, ...] = ("failing", "ok", "waiting")


def few(texts: Sequence[str]) -> tuple[str, ...]:
    if not texts:
        return ()
    return tuple(islice(dict.fromkeys(text[:_LONGEST_TEXT] for text in texts if text), _MOST_TEXTS))


def _first(texts: Iterable[str]) -> str:
    return next(filter(None, texts), "")[:_LONGEST_TEXT]


def _total(amounts: Iterable[int]) -> int:
    return min(max(sum(amounts), 0), _LARGEST)


def worst_state(sinks: Iterable[SinkRecord]) -> SinkState:
    return min((sink.state for sink in sinks), key=_WORST_FIRST.index, default="waiting")


def _add_omissions(omissions: Sequence[Omission]) -> tuple[Omission, ...]:
    if not omissions:
        return ()
    by_reason: defaultdict[str, list[Omission]] = defaultdict(list)
    for omission in omissions:
        reason = omission.reason[:_LONGEST_REASON]
        by_reason[reason if reason in by_reason or len(by_reason) < _MOST_REASONS else "other"].append(
            omission
        )
    return tuple(
        Omission(
            reason,
            _total(each.count for each in group),
            _total(each.bytes for each in group),
            few([example for each in group for example in each.examples]),
        )
        for reason, group in sorted(by_reason.items())
    )


def _add(sinks: Sequence[SinkRecord]) -> SinkRecord:
    steps = [sink.last_step for sink in sinks if sink.last_step is not None]
    return SinkRecord(
        state=worst_state(sinks),
        location=_first(sink.location for sink in sinks),
        last_step=_total([max(steps)]) if steps else None,
        sent_items=_total(sink.sent_items for sink in sinks),
        sent_bytes=_total(sink.sent_bytes for sink in sinks),
        pending_items=_total(sink.pending_items for sink in sinks),
        pending_bytes=_total(sink.pending_bytes for sink in sinks),
        pending_examples=few([example for sink in sinks for example in sink.pending_examples]),
        lag_seconds=_total([round(max(sink.lag_seconds for sink in sinks))]),
        dropped=_add_omissions([each for sink in sinks for each in sink.dropped]),
        skipped=_add_omissions([each for sink in sinks for each in sink.skipped]),
        errors=_total(sink.errors for sink in sinks),
        last_error=_first(sink.last_error for sink in sinks if sink.state == "failing"),
        notes=few([note for sink in sinks for note in sink.notes]),
    )


def add_sinks(parts: Iterable[Sinks]) -> Sinks:
    by_name: defaultdict[SinkName, list[SinkRecord]] = defaultdict(list)
    for part in parts:
        for name, sink in part.items():
            by_name[name].append(sink)
    return {name: _add(sinks) for name, sinks in sorted(by_name.items())}


def bounded(record: DeliveryRecord) -> DeliveryRecord:
    """A pod writes its own record, so its texts and numbers may be of any size."""
    return replace(record, sinks=dict(add_sinks([record.sinks])), notes=few(record.notes))


def closed(sink: SinkRecord) -> SinkRecord:
    """The sink of a pod that has ended: what it still held is lost."""
    if not (sink.pending_items or sink.pending_bytes):
        return sink
    lost = Omission(UNDELIVERED, sink.pending_items, sink.pending_bytes, sink.pending_examples)
    dropped = (lost, *sink.dropped)
    return replace(
        sink, dropped=dropped, pending_items=0, pending_bytes=0, pending_examples=(), lag_seconds=0
    )


def _less_omissions(whole: Iterable[Omission], part: Iterable[Omission]) -> tuple[Omission, ...]:
    known = {each.reason: each for each in part}
    pairs = ((each, known.get(each.reason, Omission("", 0))) for each in whole)
    rest = (replace(a, count=max(a.count - b.count, 0), bytes=max(a.bytes - b.bytes, 0)) for a, b in pairs)
    return tuple(each for each in rest if each.count or each.bytes)


def less(whole: SinkRecord, part: SinkRecord) -> SinkRecord:
    """What `whole` counts beyond `part`. Pending amounts rise and fall, so they cannot be told apart."""
    return replace(
        whole,
        sent_items=max(whole.sent_items - part.sent_items, 0),
        sent_bytes=max(whole.sent_bytes - part.sent_bytes, 0),
        pending_items=0,
        pending_bytes=0,
        lag_seconds=0,
        dropped=_less_omissions(whole.dropped, part.dropped),
        skipped=_less_omissions(whole.skipped, part.skipped),
        errors=max(whole.errors - part.errors, 0),
    )


def to_status(sinks: Sinks) -> list[SinkStatus]:
    return [SinkStatus(name=name, **msgspec.to_builtins(sink)) for name, sink in sinks.items()]


def from_status(sinks: Iterable[SinkStatus]) -> Sinks:
    return {sink.name: msgspec.convert(sink.as_json(), SinkRecord) for sink in sinks}
