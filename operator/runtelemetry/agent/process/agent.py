"""The agent itself: one worker scans, each sink has another, and the caller's thread keeps the deadline."""

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from runtelemetry.agent.discovery.claims import Claims
from runtelemetry.agent.discovery.files import Root, WatchedFile
from runtelemetry.agent.discovery.scan import Scan, has_curves
from runtelemetry.agent.pipeline.context import Context, Job, Limits
from runtelemetry.agent.pipeline.ledger import Ledger
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.state import State
from runtelemetry.agent.pipeline.stop import Clock, Stop
from runtelemetry.agent.process import memory
from runtelemetry.agent.process.pod_store import PodStore
from runtelemetry.agent.process.registry import SINKS, SinkType
from runtelemetry.agent.process.reporting import Reporting
from runtelemetry.agent.process.scanning import Scanning
from runtelemetry.agent.process.stored_record import StoredRecord
from runtelemetry.agent.process.worker import Worker
from runtelemetry.agent.sources.lives import Lives
from runtelemetry.agent.vitals.job import VitalSigns
from runtelemetry.contract.checkin import LiveLimits, Reply
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Settings
from runtelemetry.quota.allowance import Allowance
from runtelemetry.relay import files as relay_files

EVENTS_HEAD_START_SECONDS = 1  # Bulk data waits this long for the events, after each scan.
# The last flush gives up on a destination that has never worked, to free the pod's accelerators.
FAILING_PATIENCE_SECONDS = 6
SILENT_PATIENCE_SECONDS = 20
ENDLESS_PATIENCE_SECONDS = 30  # This stands in for the grace period where there is none.
CLOSING_SECONDS = 3  # These are kept back from the grace period, for the final record.
SHORTEST_GRACE_SECONDS = 2  # The kubelet gives this much, whatever the pod says.
EXIT_PATIENCE_SECONDS = 2  # The kubelet needs a moment to tell the controller how the trainer ended.
_POLL_SECONDS = 0.02
_REPORT_SECONDS = 0.25
_ANY_EVENT_FILE = WatchedFile(Root(""), "", "events")


class Agent:
    """Call `start` to give its workers threads, or else `take_turns` to run them on the caller's."""

    def __init__(
        self,
        settings: Settings,
        *,
        clock: Clock | None = None,
        limits: Limits | None = None,
        sink_types: Mapping[str, SinkType] = SINKS,
    ) -> None:
        self._settings, self._clock, self._limits = settings, clock or Clock(), limits or Limits()
        self.state = State(Path(settings.state_dir))
        if (self.state.folder / "tallies.json").exists():
            from runtelemetry.agent.process.upgrade import take_over_old_state

            take_over_old_state(settings, self.state)
        self.allowance = Allowance(settings, self._clock.now)
        self.lives = Lives(settings, self.state)
        self._awaits_exit_until = -math.inf
        self._reply = Reply()
        self._store = PodStore(settings, self.state)
        self._told_relays: LiveLimits | None = None
        self._stop = Stop(self._clock)
        self._stop_reporting = Stop(self._clock)  # The record outlives the sinks.
        self._threaded = self._final = False
        self._scan = Scan(settings, self._clock, lambda: self._scanner.ledger.progressed())

        self._types = {name: kind for name, kind in sink_types.items() if kind.destination(settings)}
        self.contexts = {name: self._context(name) for name in self._types}
        self._sinks = {
            name: self._worker(context, partial(self._types[name].create, context))
            for name, context in self.contexts.items()
        }
        takers = [(self.contexts[name].queue, kind.takes) for name, kind in self._types.items() if kind.takes]
        # Curves are written only if some sink would take them.
        keeps_curves = has_curves(settings) and any(takes(_ANY_EVENT_FILE) for _, takes in takers)
        watching = self._context("vitals")
        self._vitals = VitalSigns(watching, self.lives, keeps_curves, self._after_flush)
        self._watcher = Worker("vitals", lambda: self._vitals, watching.ledger, self._clock, self._stop)
        takers.append((watching.queue, self._vitals.takes))
        self._claims = Claims(claiming := self._context("claims"), takers, self._wake_sinks)
        self._claimer = self._worker(claiming, lambda: self._claims)
        self._scanning = Scanning(
            scanning := self._context("scan"),
            self._scan,
            self._claims,
            self._after_scan,
            self._vitals.read_last_lines,
        )
        self._scanner = Worker("scan", lambda: self._scanning, scanning.ledger, self._clock, self._stop)
        ledgers = {name: context.ledger for name, context in self.contexts.items()}
        self.reporting = Reporting(
            scanning, ledgers, [claiming.ledger, scanning.ledger], self._scan, self.lives, self._vitals
        )
        self._reporters = self._create_reporters()
        self.reporting.stored_record = next(
            (each.ledger for each in self._reporters if each.name == "record"), None
        )
        for worker in (self._scanner, *self._reporters):
            worker.wake()

    def start(self) -> None:
        memory.tune()
        self._threaded = True
        for worker in self._workers:
            worker.start()

    def take_turns(self, *names: str) -> None:
        """Run every worker that is due, or only the named ones, until none is."""
        workers = [worker for worker in self._workers if worker.name in names or not names]
        while worker := next((each for each in workers if each.is_due), None):
            worker.take_turn()

    def record(self) -> DeliveryRecord:
        return self.reporting.record(self._final)

    def apply(self, reply: Reply) -> None:
        """Take the controller's word. Each user of a limit keeps the stricter of it and its own."""
        self.allowance.apply(reply)
        if reply.stopping and self._scanning.ending and reply.trainer_exit is None:
            self.lives.assume_stopped(self._clock.wall())
        else:
            self.lives.hear(reply.trainer_exit, self._clock.wall())
        before, self._reply = self._reply, reply
        if reply.tensorboard != before.tensorboard:
            self._wake_sinks()
        if self._settings.console and reply.limits != self._told_relays:
            _write_atomically(Path(self._settings.console_dir, relay_files.LIVE_LIMITS), reply.limits)
            self._told_relays = reply.limits

    def end(self) -> None:
        """The trainer has ended, so the last scan and the last flush may begin."""
        self._scanning.ending = True
        self._scanner.wake()

    def drain(self, report: Callable[[DeliveryRecord], None] = lambda _: None) -> DeliveryRecord:
        """The last flush. The process may be killed at any moment, so `report` is called throughout."""
        grace = max(self._settings.grace_seconds, SHORTEST_GRACE_SECONDS)
        deadline = self._clock.now() + grace
        self._stop.deadline = deadline - min(CLOSING_SECONDS, grace / 4)
        self.end()
        self._awaits_exit_until = self._clock.now() + EXIT_PATIENCE_SECONDS
        for worker in self._reporters if self._awaits_exit() else ():
            worker.wake()
        try:
            self._await_sinks(report)
        finally:
            self._stop.expire()
            report(self.reporting.record(final=True))
        self._close(min(deadline, self._clock.now() + CLOSING_SECONDS))
        report(record := self.record())
        with suppress(OSError):
            _write_atomically(self.state.folder / "record.json", record)
        return record

    def give_up(self) -> None:
        """Cut the last flush short."""
        self._stop.expire()

    def close(self) -> None:
        """Let go of the files and the state store, as the end of the process would."""
        self._scan.close()
        self.state.close()

    @property
    def _workers(self) -> list[Worker]:
        return [self._scanner, self._claimer, *self._sinks.values(), self._watcher, *self._reporters]

    def _await_sinks(self, report: Callable[[DeliveryRecord], None]) -> None:
        began = reported = self._clock.now()
        report(self.reporting.record(final=True))
        published: bool | None = None  # Whether the events were in, when an early record went to the bucket.
        while not self._stop.expired and (self._worth_waiting(began) or self._awaits_exit()):
            self._pause()
            if (now := self._clock.now()) - reported >= _REPORT_SECONDS:
                reported = now
                report(self.reporting.record(final=True))
                events = self._sinks.get("events")
                events_in = self._scanning.ended and (events is None or events.finished)
                if events_in != published and (events_in or now - began > EVENTS_HEAD_START_SECONDS):
                    published = events_in
                    self._publish_final()

    def _awaits_exit(self) -> bool:
        """Whether the controller may yet say how the trainer ended, which the final record should hold."""
        can_ask = any(each.name == "check-in" and not each.failing for each in self._reporters)
        return can_ask and self._clock.now() < self._awaits_exit_until and self.lives.history().awaits_kubelet

    def _worth_waiting(self, began: float) -> bool:
        if not self._scanning.ended:
            return self._scanner.ledger.stalled_seconds(began) < self._patience(self._scanner, None)
        destinations = {name: kind.destination(self._settings) for name, kind in self._types.items()}
        destinations[self._watcher.name] = None
        return any(
            not worker.finished
            and worker.ledger.stalled_seconds(began)
            < self._patience(worker, destinations.get(worker.name, self._settings.storage))
            for worker in (self._claimer, self._watcher, *self._sinks.values())
        )

    def _patience(self, worker: Worker, destination: object) -> float:
        """A destination that has worked is likely to be back soon, and gets the whole grace period."""
        sharing = (
            name for name, kind in self._types.items() if kind.destination(self._settings) is destination
        )
        if any(self._sinks[name].ledger.totals.sent_bytes for name in sharing):
            return ENDLESS_PATIENCE_SECONDS if self._settings.grace_seconds == math.inf else math.inf
        return FAILING_PATIENCE_SECONDS if worker.failing else SILENT_PATIENCE_SECONDS

    def _close(self, deadline: float) -> None:
        # A cancelled upload gets a moment to remove its parts.
        cleaned_up = self._clock.now() + (deadline - self._clock.now()) / 4
        for worker in (*self._sinks.values(), self._claimer, self._scanner, self._watcher):
            worker.join(cleaned_up - self._clock.now())
        if self._threaded:
            release = threading.Thread(target=self._claims.release, daemon=True)
            release.start()
            release.join(max(0, deadline - self._clock.now()) / 2)
        else:
            self._claims.release()
        for context in (*self.contexts.values(), self._claims.context):
            context.queue.forget(0)
        self.state.save()
        self._final = True
        self._publish_final()
        while self._clock.now() < deadline and not all(worker.finished for worker in self._reporters):
            self._pause()
        self._stop_reporting.expire()
        for worker in self._reporters:
            worker.join(0)

    def _pause(self) -> None:
        if not self._threaded:
            self.take_turns()
        self._clock.sleep(_POLL_SECONDS, threading.Event())

    def _publish_final(self) -> None:
        self._stop_reporting.draining = True
        for worker in self._reporters:
            worker.wake()

    def _wake_sinks(self) -> None:
        for worker in (*self._sinks.values(), self._watcher):
            worker.wake()

    def _after_scan(self) -> None:
        memory.give_back()
        self._wake_sinks()
        self._claimer.wake()

    def _after_flush(self) -> None:
        self.state.save()
        if not self._scanning.ending:
            for worker in self._reporters:
                worker.wake()

    def _give_way(self) -> None:
        if events := self._sinks.get("events"):
            events.wait_for_flush(EVENTS_HEAD_START_SECONDS)

    def _context(self, name: str) -> Context:
        ledger = Ledger(name, self.state, self._clock)
        queue = FileQueue(name, ledger, self.state, self._stop, self._scan.find)
        shared = self.state, self._stop, self._limits, self.allowance
        return Context(
            self._settings,
            queue,
            ledger,
            *shared,
            lambda: self._reply,
            self._store,
            self._give_way,
            console_read_to=lambda container: self._vitals.console_read_to(container),
            trainer_exit=lambda: self.lives.history().latest.end,
        )

    def _worker(self, context: Context, create: Callable[[], Job]) -> Worker:
        return Worker(context.queue.name, create, context.ledger, self._clock, self._stop, self._after_flush)

    def _create_reporters(self) -> list[Worker]:
        settings, clock, stop = self._settings, self._clock, self._stop_reporting
        jobs: dict[str, Job] = {}
        if settings.storage:
            jobs["record"] = StoredRecord(
                settings,
                self._store,
                clock,
                lambda: self.reporting.record(stop.draining),
                lambda: self._final,
            )
        if settings.controller:
            from runtelemetry.agent.process.check_in import CheckIns  # Only a pod needs an HTTP client.

            jobs["check-in"] = CheckIns(
                settings, self.allowance, clock, stop, self.record, self.apply, self._awaits_exit
            )
        return [
            Worker(name, partial(jobs.__getitem__, name), Ledger(name, self.state, clock), clock, stop)
            for name in jobs
        ]


def _write_atomically(path: Path, value: object) -> None:
    """A reader finds the old content or the new, and never a mixture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)  # In a folder that the trainer shares, it could be a link.
    with draft.open("xb") as file:
        file.write(msgspec.json.encode(value))
    draft.replace(path)
