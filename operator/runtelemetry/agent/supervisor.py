"""The agent itself: one thread scans, each sink has another, and the caller's own keeps the deadline."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.bucket_record import BucketRecord
from runtelemetry.agent.check_in import CheckIns
from runtelemetry.agent.claims import Claims
from runtelemetry.agent.context import Context, Sink
from runtelemetry.agent.redaction import describe
from runtelemetry.agent.registry import SINKS, SinkType
from runtelemetry.agent.reporting import delivery_record
from runtelemetry.agent.sources.feed import Feed
from runtelemetry.agent.sources.files import WatchedFile
from runtelemetry.agent.sources.scan import Scan
from runtelemetry.agent.state import SavedState, write_atomically
from runtelemetry.agent.stop import Stop
from runtelemetry.agent.tally import Tally
from runtelemetry.agent.worker import Worker
from runtelemetry.contract.checkin import LiveLimits, Reply
from runtelemetry.contract.record import DeliveryRecord, SinkName, SinkRecord
from runtelemetry.contract.settings import Settings
from runtelemetry.quota.allowance import Allowance
from runtelemetry.relay import files as relay_files

log = logging.getLogger(__name__)

EVENTS_HEAD_START_SECONDS = 1  # for which bulk data waits, after each scan
# The last flush gives up on a sink that has made no progress for this long, to free the pod's accelerators.
FAILING_PATIENCE_SECONDS = 6
SILENT_PATIENCE_SECONDS = 20
CLOSING_SECONDS = 3  # kept back from the grace period, for the final record
SHORTEST_GRACE_SECONDS = 2  # the kubelet gives this much, whatever the pod says
_POLL_SECONDS = 0.02
_REPORT_SECONDS = 0.25


class _Tallies(msgspec.Struct):
    started_at: float
    sinks: dict[str, SinkRecord]


class Agent:
    def __init__(
        self, settings: Settings, *, resume: bool = False, sink_types: Mapping[SinkName, SinkType] = SINKS
    ) -> None:
        """With `resume`, the counts carry on from those of an agent that was killed in this pod."""
        self._settings = settings
        self._state = SavedState(Path(settings.state_dir))
        self._allowance = Allowance(settings)
        self._reply = Reply()
        self._told_relays: LiveLimits | None = None
        self._stop = Stop()
        self._stop_reporting = Stop()  # the record outlives the sinks
        self._final = False
        self._scan_error = ""
        self._ending, self._scanned_last = threading.Event(), threading.Event()
        earlier = self._state.load("tallies", _Tallies) if resume else None
        self._saved = earlier or _Tallies(time.time(), {})
        self._saving = threading.Lock()
        self._sinks = {
            name: Worker(name, kind.create, self._context(name, kind.takes, self._stop), self._after_flush)
            for name, kind in sink_types.items()
            if kind.wanted(settings)
        }
        feeds: dict[str, Feed] = {name: worker.context.feed for name, worker in self._sinks.items()}
        self._claims = Claims(self._context("claims", lambda _: True, self._stop), feeds, self._wake_sinks)
        self._claimer = Worker("claims", lambda _: self._claims, self._claims.context, self._after_flush)
        self._scan = Scan(settings, self._claims)
        self._reporters = self._create_reporters()

    def start(self) -> None:
        for worker in (*self._sinks.values(), self._claimer, *self._reporters):
            worker.start()
        for worker in self._reporters:
            worker.wake()
        threading.Thread(target=self._keep_scanning, name="scan", daemon=True).start()

    def record(self, final: bool = False) -> DeliveryRecord:
        sinks = {name: worker.record() for name, worker in self._sinks.items()}
        unclaimed = self._claims.added_to(self._claimer.record())
        final = final or self._final
        unscanned = final and not self._scanned_last.is_set()
        if error := "The last scan of the watched paths did not finish." if unscanned else self._scan_error:
            unclaimed = replace(unclaimed, state="failing", last_error=error)
        return delivery_record(self._settings, sinks, self._scan, unclaimed, self._saved.started_at, final)

    def apply(self, reply: Reply) -> None:
        """Take the controller's word. Each user of a limit keeps the stricter of it and its own."""
        self._allowance.apply(reply)
        before, self._reply = self._reply, reply
        if reply.tensorboard != before.tensorboard:
            self._wake_sinks()
        if self._settings.console and reply.limits != self._told_relays:
            limits = Path(self._settings.console_dir, relay_files.LIVE_LIMITS)
            write_atomically(limits, msgspec.json.encode(reply.limits))
            self._told_relays = reply.limits

    def drain(self, report: Callable[[DeliveryRecord], None] = lambda _: None) -> DeliveryRecord:
        """The last flush. The process may be killed at any moment, so `report` is called throughout."""
        grace = max(self._settings.grace_seconds, SHORTEST_GRACE_SECONDS)
        deadline = time.monotonic() + grace
        self._ending.set()
        try:
            self._await_sinks(deadline - min(CLOSING_SECONDS, grace / 4), report)
        finally:
            self._stop.expire()
            report(self.record(final=True))
            self._close(min(deadline, time.monotonic() + CLOSING_SECONDS))
        report(record := self.record())
        self._state.save("record", record)
        return record

    def give_up(self) -> None:
        """Cut the last flush short."""
        self._stop.expire()

    def _await_sinks(self, deadline: float, report: Callable[[DeliveryRecord], None]) -> None:
        began = reported = time.monotonic()
        report(self.record(final=True))
        published: bool | None = None  # whether the events were in, when an early record went to the bucket
        while (now := time.monotonic()) < deadline and not self._stop.expired and self._worth_waiting(began):
            if now - reported >= _REPORT_SECONDS:
                reported = now
                report(self.record(final=True))
                events = self._sinks.get("events")
                events_in = self._scanned_last.is_set() and (events is None or events.finished)
                if events_in != published and (events_in or now - began > EVENTS_HEAD_START_SECONDS):
                    published = events_in
                    self._publish_final()
            time.sleep(_POLL_SECONDS)

    def _worth_waiting(self, began: float) -> bool:
        if not self._scanned_last.is_set():
            return time.monotonic() - began < SILENT_PATIENCE_SECONDS
        for worker in (self._claimer, *self._sinks.values()):
            patience = FAILING_PATIENCE_SECONDS if worker.failing else SILENT_PATIENCE_SECONDS
            if not worker.finished and worker.context.tally.stalled_seconds(began) < patience:
                return True
        return False

    def _close(self, deadline: float) -> None:
        # A cancelled upload gets a moment to remove its parts.
        cleaned_up = time.monotonic() + (deadline - time.monotonic()) / 4
        for worker in (*self._sinks.values(), self._claimer):
            worker.join(max(0, cleaned_up - time.monotonic()))
        release = threading.Thread(target=self._claims.release, daemon=True)
        release.start()
        release.join(max(0, deadline - time.monotonic()) / 2)
        self._final = True
        self._publish_final()
        while time.monotonic() < deadline and not all(worker.finished for worker in self._reporters):
            time.sleep(_POLL_SECONDS)
        self._stop_reporting.expire()
        for worker in self._reporters:
            worker.join(0)

    def _publish_final(self) -> None:
        self._stop_reporting.drain()
        for worker in self._reporters:
            worker.wake()

    def _keep_scanning(self) -> None:
        while not self._ending.is_set():
            began = time.monotonic()
            self._scan_once(everything=self._scan_error != "")
            self._wake_sinks()
            self._claimer.wake()
            interval = max(self._settings.flush_seconds, self._reply.limits.min_flush_seconds)
            self._ending.wait(began + interval - time.monotonic())
        # Looking at everything can take seconds on a network volume, and the events must not wait for that.
        self._scan_once(everything=False)
        self._wake_sinks()
        self._scan_once(everything=True)
        self._allowance.close()
        self._stop.drain()
        self._wake_sinks()
        self._claimer.wake()
        self._scanned_last.set()
        self._scan.close()

    def _scan_once(self, everything: bool) -> None:
        try:
            self._scan.update(everything)
            self._scan_error = ""
        except Exception as error:
            self._scan_error = f"The scan of the watched paths failed: {describe(error)}"
            log.exception("The scan failed")

    def _wake_sinks(self) -> None:
        for worker in self._sinks.values():
            worker.wake()

    def _after_flush(self) -> None:
        with self._saving:
            sinks = {each.name: _lasting(each.context.tally.record()) for each in self._sinks.values()}
            if sinks != self._saved.sinks:
                self._saved = _Tallies(self._saved.started_at, sinks)
                self._state.save("tallies", self._saved)
        if not self._ending.is_set():
            for worker in self._reporters:
                worker.wake()

    def _give_way(self) -> None:
        if events := self._sinks.get("events"):
            events.wait_for_flush(EVENTS_HEAD_START_SECONDS)

    def _context(self, name: str, takes: Callable[[WatchedFile], bool], stop: Stop) -> Context:
        return Context(
            self._settings,
            Feed(takes),
            Tally(self._saved.sinks.get(name)),
            SavedState(self._state.folder / name),
            stop,
            self._allowance,
            lambda: self._reply,
            self._give_way,
        )

    def _create_reporters(self) -> list[Worker]:
        storage, controller = self._settings.storage, self._settings.controller
        creators: dict[str, Callable[[Context], Sink]] = {}
        if storage:
            creators["record"] = lambda context: BucketRecord(
                context, storage, lambda: self.record(final=context.stop.draining)
            )
        if controller:
            creators["check-in"] = lambda context: CheckIns(context, controller, self.record, self.apply)
        return [
            Worker(name, create, self._context(name, lambda _: False, self._stop_reporting))
            for name, create in creators.items()
        ]


def _lasting(record: SinkRecord) -> SinkRecord:
    """What is pending is found afresh after a restart."""
    return replace(record, pending_items=0, pending_bytes=0, pending_examples=(), lag_seconds=0)
