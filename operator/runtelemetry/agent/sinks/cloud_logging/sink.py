"""Sends the backlog at the pace that the limits allow, and keeps it bounded."""

from functools import cached_property
from urllib.parse import quote

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.halving import send_by_halves
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.runner import BusyError, Runner
from runtelemetry.agent.pipeline.stages import Batch, Sink
from runtelemetry.agent.processors import log_lines
from runtelemetry.agent.processors.interval import Thinning
from runtelemetry.agent.sinks.cloud_logging.backlog import Backlog, Rows
from runtelemetry.agent.sinks.cloud_logging.batch import BATCH_BYTES, BATCH_ENTRIES, EntryBatch
from runtelemetry.agent.sinks.cloud_logging.writer import Writer
from runtelemetry.agent.sources.lines import LineSource
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import SinkRecord
from runtelemetry.contract.settings import Interval
from runtelemetry.errors import ServiceError, ThrottledError

MAX_BACKLOG_BYTES = 32 * 2**20


class CloudLoggingSink(Sink):
    def __init__(self, context: Context, checkpoints: FileQueue) -> None:
        target = context.settings.cloud_logging
        assert target
        self._context, self._backlog = context, Backlog(context.state)
        self._bytes, self._entries = context.allowance.logging_bytes, context.allowance.logging_entries
        self._outage: ServiceError | None = None
        self._waiting_since = 0.0
        processors = []
        if target.interval != Interval():
            processors.append(
                Thinning(
                    context, context.queue, "log", target.interval, Reason.INTERVAL,
                    lambda file, line: log_lines.point_of(file, line, context.clock.wall()),
                )
            )  # fmt: skip
        self._checkpoints = Runner(context, LineSource(), self, queue=checkpoints)
        self._logs = Runner(context, LineSource(), self, processors)
        context.ledger.outstanding.append(self._outstanding)
        run_name = context.settings.identity.run_name.replace("\\", "\\\\").replace('"', '\\"')
        run_id = context.settings.identity.run_id
        query = quote(f'labels.run_name="{run_name}"' + f' labels.run_id="{run_id}"' * bool(run_id), safe="")
        context.ledger.locate(
            f"https://console.cloud.google.com/logs/query;query={query}?project={quote(target.project)}"
        )

    @cached_property
    def _writer(self) -> Writer:
        return Writer(self._context.settings)

    def flush(self) -> float | None:
        self._outage = None
        self._checkpoints.flush()
        # A rotated file is older than its successor, and its lines go first.
        waiting = self._context.queue.waiting()
        self._logs.flush(
            sorted(waiting, key=lambda each: (each[1].modified_ns, each[1].name == each[1].family))
        )
        self._send(at_least=1)
        if self._outage:
            raise self._outage
        self._make_room()
        if not self._backlog.count:
            return None
        # A new lease can shorten the wait, so we look again soon, but not so soon that requests become tiny.
        return min(max(self._delay(), 0.25 if self._context.stop.draining else 1), 2)

    def batch(self, partition: str) -> Batch:
        self._send(at_least=BATCH_ENTRIES)
        if not self._make_room():
            raise BusyError
        if not self._backlog.count:
            self._waiting_since = self._context.clock.now()
        return EntryBatch(self._context, self._backlog)

    def _make_room(self) -> bool:
        """Whether to read on. Over a rate limit, a later error is worth more than an earlier detail.

        In an outage the rest can wait in the files. In the last flush no later error will come, so `sync`
        takes its time and drops nothing.
        """
        backlog = self._backlog
        if self._outage or self._context.stop.draining:
            return backlog.bytes <= MAX_BACKLOG_BYTES
        while (excess := backlog.bytes - MAX_BACKLOG_BYTES) > 0:

            def admit(size: int) -> bool:
                nonlocal excess
                excess -= size
                return excess + size > 0

            with self._context.state.lock:
                rows = backlog.first(admit, least_urgent=True)
                size = sum(entry.size for _, entry in rows)
                self._context.ledger.book(lost=[omission(Reason.BACKLOG_FULL, size=size, count=len(rows))])
                backlog.remove(rows)
        return True

    def _delay(self) -> float:
        return max(self._bytes.delay(), self._entries.delay())

    def _send(self, at_least: int) -> None:
        backlog = self._backlog
        while not self._outage and (backlog.count >= at_least or backlog.bytes >= BATCH_BYTES):
            self._context.stop.check()
            if not (rows := self._next_rows()):
                break
            try:
                send_by_halves(rows, self._write, lambda row, error: self._settle([row], {0: str(error)}))
            except ThrottledError as error:
                self._bytes.exhausted()
                self._context.ledger.failed(error)
                break
            except ServiceError as error:  # Reading goes on, to put what fits out of the way of rotation.
                self._outage = error
        self._bytes.backlog = backlog.bytes

    def _next_rows(self) -> Rows:
        room, space = BATCH_ENTRIES, BATCH_BYTES

        def admit(size: int) -> bool:
            nonlocal room, space
            if room <= 0 or space <= 0 or self._delay():
                return False
            room, space = room - 1, space - size
            self._bytes.spend(size)
            self._entries.spend()
            return True

        return self._backlog.first(admit)

    def _write(self, rows: Rows) -> None:
        self._settle(rows, self._writer.write([entry for _, entry in rows]))

    def _settle(self, rows: Rows, refusals: dict[int, str]) -> None:
        ledger = self._context.ledger
        stored = [entry for index, (_, entry) in enumerate(rows) if index not in refusals]
        lost = [omission(Reason.REJECTED, why, rows[index][1].size) for index, why in refusals.items()]
        self._bytes.accepted()
        with self._context.state.lock:
            ledger.book(delivered=sum(entry.size for entry in stored), lost=lost)
            if stored:
                last_step = max((entry.step for entry in stored if entry.step is not None), default=None)
                ledger.sent(len(stored), sum(len(entry.encoded) for entry in stored), last_step)
            self._backlog.remove(rows)

    def _outstanding(self) -> SinkRecord:
        count, now = self._backlog.count, self._context.clock.now()
        return SinkRecord(pending_items=count, lag_seconds=now - (self._waiting_since or now) if count else 0)
