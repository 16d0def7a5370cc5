"""Adding, subtracting and shortening delivery records. A sum stays small, whatever went into it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import DeliveryRecord, Omission, SinkRecord, SinkState, TrainerExit
from runtelemetry.contract.settings import Identity

Sinks = Mapping[str, SinkRecord]

_LARGEST = 2**63 - 1  # The API server stores no larger number.
_LONGEST_LABEL = 40
_MOST_SINKS = 16
_WORST_FIRST: tuple[SinkState, ...] = ("failing", "ok", "waiting")
# These fields only count up. Pending amounts rise and fall, so a difference of two means nothing.
_COUNTERS = ("sent_items", "sent_bytes", "delivered_bytes", "errors")


class Bounds(NamedTuple):
    """How many words a sum keeps. Its numbers always stay whole."""

    reasons: int
    examples: int
    notes: int
    text_length: int


IN_RECORD = Bounds(reasons=len(Reason), examples=5, notes=8, text_length=500)
IN_STATUS = Bounds(reasons=8, examples=3, notes=3, text_length=400)


def few(texts: Iterable[str], most: int, length: int) -> tuple[str, ...]:
    """The first distinct texts, each cut to `length`."""
    return tuple(islice(dict.fromkeys(text[:length] for text in texts if text), most))


def worst_state(sinks: Iterable[SinkRecord]) -> SinkState:
    return min((sink.state for sink in sinks), key=_WORST_FIRST.index, default="waiting")


def add_omissions(omissions: Iterable[Omission], bounds: Bounds = IN_RECORD) -> tuple[Omission, ...]:
    """One omission for each reason. A negative amount takes back what was counted before."""
    if not (omissions := tuple(omissions)):  # Most sinks have none, and a controller adds up thousands.
        return ()
    groups: defaultdict[str, list[Omission]] = defaultdict(list)
    for omission in omissions:
        reason = omission.reason[:_LONGEST_LABEL]
        groups[reason if reason in groups or len(groups) < bounds.reasons else Reason.OTHER].append(omission)
    sums = (
        Omission(
            str(reason),
            _total(each.count for each in group),
            _total(each.bytes for each in group),
            few(
                (example for each in group for example in each.examples), bounds.examples, bounds.text_length
            ),
        )
        for reason, group in sorted(groups.items())
    )
    return tuple(each for each in sums if each.count or each.bytes)


def add(sinks: Sequence[SinkRecord], bounds: Bounds = IN_RECORD) -> SinkRecord:
    def texts(groups: Iterable[Iterable[str]], most: int) -> tuple[str, ...]:
        found = [text for group in groups for text in group if text]
        return few(found, most, bounds.text_length) if found else ()

    steps = [sink.last_step for sink in sinks if sink.last_step is not None]
    failing_first = sorted(sinks, key=lambda sink: sink.state != "failing")
    return SinkRecord(
        state=worst_state(sinks),
        location=next((sink.location for sink in sinks if sink.location), "")[: bounds.text_length],
        last_step=_total([max(steps)]) if steps else None,
        written_bytes=_total(sink.written_bytes for sink in sinks),
        delivered_bytes=_total(sink.delivered_bytes for sink in sinks),
        sent_items=_total(sink.sent_items for sink in sinks),
        sent_bytes=_total(sink.sent_bytes for sink in sinks),
        pending_items=_total(sink.pending_items for sink in sinks),
        pending_bytes=_total(sink.pending_bytes for sink in sinks),
        pending_examples=texts((sink.pending_examples for sink in sinks), bounds.examples),
        lag_seconds=_total([round(max(sink.lag_seconds for sink in sinks))]),
        dropped=add_omissions((each for sink in sinks for each in sink.dropped), bounds),
        skipped=add_omissions((each for sink in sinks for each in sink.skipped), bounds),
        errors=_total(sink.errors for sink in sinks),
        last_error="".join(texts(([sink.last_error] for sink in failing_first), 1)),
        notes=texts((sink.notes for sink in sinks), bounds.notes),
    )


def add_by_name(parts: Iterable[Sinks], bounds: Bounds = IN_RECORD) -> dict[str, SinkRecord]:
    groups: defaultdict[str, list[SinkRecord]] = defaultdict(list)
    for part in parts:
        for name, sink in part.items():
            label = name[:_LONGEST_LABEL]
            groups[label if label in groups or len(groups) < _MOST_SINKS else "other"].append(sink)
    return {name: add(sinks, bounds) for name, sinks in sorted(groups.items())}


def subtract(whole: SinkRecord, part: SinkRecord) -> SinkRecord:
    """What `whole` counts beyond `part`. Its pending amounts stay, and its ledger still balances."""

    def less(omissions: Iterable[Omission], taken: Iterable[Omission]) -> tuple[Omission, ...]:
        return add_omissions(
            [*omissions, *(Omission(each.reason, -each.count, -each.bytes) for each in taken)]
        )

    rest = replace(
        whole,
        **{name: _total([getattr(whole, name), -getattr(part, name)]) for name in _COUNTERS},
        dropped=less(whole.dropped, part.dropped),
        skipped=less(whole.skipped, part.skipped),
    )
    return replace(
        rest, written_bytes=_total([whole.written_bytes, rest.settled_bytes, -whole.settled_bytes])
    )


def without_pending(sink: SinkRecord) -> SinkRecord:
    written = _total([sink.written_bytes, -sink.pending_bytes])
    return replace(
        sink, written_bytes=written, pending_items=0, pending_bytes=0, pending_examples=(), lag_seconds=0
    )


def closed(sink: SinkRecord) -> SinkRecord:
    """The sink of a pod that has ended: what it still held is lost."""
    if not (sink.pending_items or sink.pending_bytes):
        return sink
    lost = Omission(Reason.UNDELIVERED.value, sink.pending_items, sink.pending_bytes, sink.pending_examples)
    return replace(without_pending(sink), written_bytes=sink.written_bytes, dropped=(lost, *sink.dropped))


def bounded(record: DeliveryRecord, bounds: Bounds) -> DeliveryRecord:
    """The same record with fewer words. Words give way and numbers do not, so it never looks better."""
    return replace(
        record,
        sinks=add_by_name([record.sinks], bounds),
        notes=few(record.notes, bounds.notes, bounds.text_length),
        restarts=_total([record.restarts]),
        last_restart=record.last_restart[: bounds.text_length],
    )


def shortened_to(size: int, record: DeliveryRecord) -> DeliveryRecord:
    """Fit a record into `size` bytes of JSON, for a termination message or a check-in."""
    for candidate in _ever_shorter(record):
        if len(msgspec.json.encode(candidate)) <= size:
            break
    return candidate


def _ever_shorter(record: DeliveryRecord) -> Iterator[DeliveryRecord]:
    yield record
    for most, length in ((2, 300), (1, 200), (1, 60), (0, 40)):
        short = bounded(record, Bounds(IN_RECORD.reasons, most, most, length))
        # A location that was cut would point somewhere else.
        sinks = {
            name: replace(sink, location=record.sinks.get(name, sink).location)
            for name, sink in short.sinks.items()
        }
        yield _with_brief_story(replace(short, sinks=sinks), lines=8 * most)
    # The controller knows the pod's identity and locations without being told.
    bare = replace(_with_brief_story(bounded(record, Bounds(0, 0, 0, 0)), 0), identity=Identity("", ""))
    yield bare
    yield replace(bare, vitals=None, earlier_exits=())


def _with_brief_story(record: DeliveryRecord, lines: int) -> DeliveryRecord:
    """The controller has the workload in the pod's spec, and the bucket has the whole traceback."""

    def brief(end: TrainerExit, lines: int) -> TrainerExit:
        context = end.evidence.context[-lines:] if end.evidence and lines else ()
        return replace(end, evidence=end.evidence and replace(end.evidence, context=context))

    return replace(
        record,
        workload=None,
        trainer_exit=record.trainer_exit and brief(record.trainer_exit, lines),
        earlier_exits=tuple(brief(each, 0) for each in record.earlier_exits),
    )


def _total(amounts: Iterable[int]) -> int:
    return min(max(sum(amounts), 0), _LARGEST)
