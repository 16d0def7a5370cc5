"""Puts the delivery record together from the sinks, the scan and the relays."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.omissions import summed
from runtelemetry.agent.sources.files import open_below
from runtelemetry.agent.sources.scan import Scan
from runtelemetry.contract.record import (
    NOTHING_WRITTEN,
    RECORD_VERSION,
    DeliveryRecord,
    SinkName,
    SinkRecord,
    TrainerExit,
)
from runtelemetry.contract.settings import Settings
from runtelemetry.relay import files as relay_files

# A trainer may compile for a good while before its first step.
SILENCE_SECONDS = 30 * 60

# What concerns the watched paths as a whole is reported once, by the first of these sinks that there is.
_FILE_SINKS: tuple[SinkName, ...] = ("artifacts", "vertex", "cloudLogging")


def delivery_record(
    settings: Settings,
    sinks: Mapping[SinkName, SinkRecord],
    scan: Scan,
    unclaimed: SinkRecord,
    started_at: float,
    final: bool,
) -> DeliveryRecord:
    now = time.time()
    sinks = dict(sinks)
    reporter = next((name for name in _FILE_SINKS if name in sinks), None)
    if reporter:
        sinks[reporter] = _joined(sinks[reporter], unclaimed, scan)
    sent = any(sink.sent_items or sink.sent_bytes for name, sink in sinks.items() if name != "console")
    expected = reporter and not (settings.vertex and settings.vertex.source)
    overdue = final or now - started_at > SILENCE_SECONDS
    wrote_nothing = bool(expected and overdue and not (scan.found_anything or sent))
    # In most runs only one rank logs, so a hint from each of the others would be noise.
    hints = [_hint(settings)] if wrote_nothing and settings.identity.leads_run else []
    return DeliveryRecord(
        version=RECORD_VERSION,
        identity=settings.identity,
        started_at=started_at,
        updated_at=now,
        sinks=sinks,
        final=final,
        wrote_nothing=wrote_nothing,
        trainer_exit=_trainer_exit(settings) if settings.console else None,
        notes=(*hints, *scan.notes, *unclaimed.notes),
    )


def health(record: DeliveryRecord) -> object:
    """What someone should hear about at once, when it changes."""
    sinks = [(sink.state, [each.reason for each in sink.dropped]) for sink in record.sinks.values()]
    return sinks, record.wrote_nothing, record.trainer_exit


def _joined(sink: SinkRecord, unclaimed: SinkRecord, scan: Scan) -> SinkRecord:
    return replace(
        sink,
        state="failing" if unclaimed.state == "failing" else sink.state,
        pending_items=sink.pending_items + unclaimed.pending_items,
        pending_bytes=sink.pending_bytes + unclaimed.pending_bytes,
        pending_examples=sink.pending_examples or unclaimed.pending_examples,
        lag_seconds=max(sink.lag_seconds, unclaimed.lag_seconds),
        dropped=summed([*sink.dropped, *unclaimed.dropped, *scan.dropped]),
        skipped=summed([*sink.skipped, *unclaimed.skipped, *scan.skipped]),
        errors=sink.errors + unclaimed.errors,
        last_error=sink.last_error or unclaimed.last_error,
    )


def _hint(settings: Settings) -> str:
    return (
        f"{NOTHING_WRITTEN} {', '.join(settings.paths)}. Point the trainer's log folder at "
        "$RUNTELEMETRY_DIR, or add it to spec.paths. Hugging Face needs report_to=tensorboard; for a trainer "
        "that writes straight to a bucket, set vertex.source."
    )


def _trainer_exit(settings: Settings) -> TrainerExit | None:
    # Outside a cluster there is one relay, and no container's name.
    for path in Path(settings.console_dir).glob(f"{settings.container or '*'}/{relay_files.EXIT}"):
        # The trainer can write here too, so it is opened with the same care as a watched file.
        with suppress(OSError, msgspec.DecodeError), open_below(str(path.parent), path.name) as file:
            return msgspec.json.decode(file.read(1024), type=TrainerExit)
    return None
