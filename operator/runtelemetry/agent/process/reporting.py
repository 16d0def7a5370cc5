"""Puts the delivery record together from the ledgers, the scan and the relays."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from runtelemetry.agent.discovery.scan import Scan
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.ledger import Ledger
from runtelemetry.agent.process.pod_store import REQUESTS
from runtelemetry.agent.sources.lives import Lives
from runtelemetry.agent.vitals.job import VitalSigns
from runtelemetry.contract import arithmetic, names
from runtelemetry.contract.record import (
    NOTHING_WRITTEN,
    RECORD_VERSION,
    DeliveryRecord,
    SinkRecord,
)
from runtelemetry.contract.settings import Settings
from runtelemetry.relay.files import read_counts
from runtelemetry.stores import secret

SILENCE_SECONDS = 30 * 60  # A trainer may compile for a good while before its first step.
STARTED_AT, REPORTED = "started-at", "reported"

# What concerns the watched paths as a whole is reported once, by the first of these sinks that there is.
_FILE_SINKS = ("artifacts", "vertex", "cloudLogging", "mlflow")
_STORE_SINKS = ("events", "artifacts", "console")


class Reporting:
    def __init__(
        self,
        context: Context,
        sinks: Mapping[str, Ledger],
        shared: Sequence[Ledger],
        scan: Scan,
        lives: Lives,
        vitals: VitalSigns,
    ) -> None:
        """The `shared` ledgers count files that have not reached any sink."""
        self._context, self._shared, self._scan = context, shared, scan
        self._sinks, self._lives, self._vitals = sinks, lives, vitals
        self.stored_record: Ledger | None = None  # It tells how the writing of the record itself goes.
        self._reporter = next((name for name in _FILE_SINKS if name in sinks), None)
        self._reported = context.state.table(REPORTED, SinkRecord)
        self._at_start = self._totals()
        started = context.state.table(STARTED_AT, float)
        self._started_at = started.get() or context.clock.wall()
        started.put("", self._started_at)

    def record(self, final: bool) -> DeliveryRecord:
        settings, now = self._context.settings, self._context.clock.wall()
        with self._context.state.lock:
            sinks = {name: ledger.record() for name, ledger in self._sinks.items()}
            shared = [ledger.record() for ledger in self._shared]
        if self._reporter:
            # That the scan or the claims work says nothing about the destination.
            parts = [
                replace(each, notes=(), state="failing" if each.state == "failing" else "waiting")
                for each in shared
            ]
            sinks[self._reporter] = arithmetic.add([sinks[self._reporter], *parts, self._scan.left_out])
        self._warn_early(sinks, final)
        of_files = (sink for name, sink in sinks.items() if name not in ("console", "mlflow"))
        sent = any(sink.sent_items or sink.sent_bytes for sink in of_files)
        expected = self._reporter and not (settings.vertex and settings.vertex.source)
        overdue = final or now - self._started_at > SILENCE_SECONDS
        is_empty = bool(expected and overdue and not self._scan.found_anything)
        wrote_nothing = is_empty and not (sent or self._scan.found_curves)
        # In most runs only one rank logs, so a hint from each of the others would be noise.
        hints = [_hint(settings)] if wrote_nothing and settings.identity.leads_run else []
        if is_empty and self._scan.found_curves and settings.identity.leads_run:
            hints.append(_console_only_hint(settings))
        hints += filter(None, [secret.absence(), *self._vitals.notes()])
        restarts = os.environ.get(names.RESTARTS_VARIABLE, "")
        history = self._lives.history()
        vitals = self._vitals.latest
        if vitals and (final or history.latest.end):
            vitals = replace(vitals, health=None, health_message="", seconds_left=None)
        relays = Path(settings.console_dir).glob("*/") if settings.console else ()
        counts = [read_counts(str(folder)) for folder in relays]
        return DeliveryRecord(
            version=RECORD_VERSION,
            identity=settings.identity,
            started_at=self._started_at,
            updated_at=now,
            sinks=sinks,
            final=final,
            wrote_nothing=wrote_nothing,
            trainer_exit=history.latest.end,
            requests=self._context.state.table(REQUESTS, int).get() or 0,
            restarts=int(restarts) if restarts.isdecimal() else 0,
            last_restart=os.environ.get(names.LAST_RESTART_VARIABLE, ""),
            notes=(*hints, *self._scan.notes, *(note for each in shared for note in each.notes)),
            earlier_exits=history.earlier_exits,
            earlier_lives=history.count,
            vitals=vitals,
            workload=settings.workload,
            container=settings.container,
            printed_bytes=sum(printed for printed, _, _ in counts),
            shown_bytes=sum(shown for _, _, shown in counts),
        )

    def news(self, record: DeliveryRecord) -> DeliveryRecord:
        """What this process has done, and every loss that no earlier one has shown to its user."""
        sinks = {}
        for name, sink in record.sinks.items():
            before = replace(self._at_start[name], dropped=(self._reported.get(name) or SinkRecord()).dropped)
            sinks[name] = rest = arithmetic.subtract(sink, before)
            if not rest.errors and rest.state != "failing":
                sinks[name] = replace(rest, last_error="")
        return replace(record, sinks=sinks)

    def mark_reported(self) -> None:
        """The user has seen the losses that are final. Those of files that still exist will show again."""
        for name, totals in self._totals().items():
            self._reported.put(name, totals)
        self._context.state.save()

    def _warn_early(self, sinks: dict[str, SinkRecord], final: bool) -> None:
        """A store that refuses the first record will refuse events too, so say it before any come."""
        own = self.stored_record.totals if self.stored_record else SinkRecord()
        is_untried = "events" in sinks and all(
            sinks[name].state == "waiting" for name in _STORE_SINKS if name in sinks
        )
        if own.state == "failing" and is_untried and not final:
            sinks["events"] = replace(sinks["events"], state="failing", last_error=own.last_error)

    def _totals(self) -> dict[str, SinkRecord]:
        shared = [ledger.totals for ledger in self._shared]
        return {
            name: arithmetic.add([ledger.totals, *(shared if name == self._reporter else ())])
            for name, ledger in self._sinks.items()
        }


def health(record: DeliveryRecord) -> object:
    """What someone should hear about at once, when it changes."""
    sinks = [(sink.state, [each.reason for each in sink.dropped]) for sink in record.sinks.values()]
    verdict = record.vitals and record.vitals.health
    return sinks, record.wrote_nothing, record.trainer_exit, record.earlier_lives, verdict


def _hint(settings: Settings) -> str:
    return (
        f"{NOTHING_WRITTEN} {', '.join(settings.paths)}. Point the trainer's log folder at "
        "$RUNTELEMETRY_DIR, or add it to spec.paths. Hugging Face needs report_to=tensorboard; for a trainer "
        "that writes straight to a bucket, set vertex.source."
    )


def _console_only_hint(settings: Settings) -> str:
    """That is no fault, unless the trainer writes its files to some other folder."""
    return (
        f"Rank {settings.identity.rank} has no file in {', '.join(settings.paths)}, so its only curves are "
        "from its console. If it writes event files, point it at $RUNTELEMETRY_DIR, or set spec.paths."
    )
