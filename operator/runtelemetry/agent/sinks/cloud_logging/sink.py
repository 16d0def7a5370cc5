"""Sends the backlog at the pace that the limits allow, and keeps it bounded."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from runtelemetry.agent.context import Context
from runtelemetry.agent.sinks.cloud_logging import intake
from runtelemetry.agent.sinks.cloud_logging.backlog import Backlog
from runtelemetry.agent.sinks.cloud_logging.entries import Entry
from runtelemetry.agent.sinks.cloud_logging.writer import WriteError, Writer
from runtelemetry.agent.sinks.database import Database
from runtelemetry.google_api import Failure

MAX_BACKLOG_BYTES = 32 * 2**20
_BATCH_ENTRIES = 1000
_BATCH_BYTES = 2**20


class CloudLoggingSink:
    def __init__(self, context: Context, backlog_path: Path) -> None:
        self._context = context
        database = Database(backlog_path, intake.SCHEMA)
        self._backlog = Backlog(database)
        self._intake = intake.Intake(context, database, self._backlog)
        self._bytes, self._entries = context.allowance.logging_bytes, context.allowance.logging_entries
        self._batch_entries = _BATCH_ENTRIES
        context.tally.locate(_explorer_url(context))

    @cached_property
    def _writer(self) -> Writer:
        return Writer(self._context.settings)

    def flush(self) -> float | None:
        pages = self._intake.pages()
        try:
            self._send(at_least=_BATCH_ENTRIES)
            while self._make_room() and next(pages, None):
                self._send(at_least=_BATCH_ENTRIES)
            self._send(at_least=1)
        except Exception:
            self._fill(pages)
            raise
        finally:
            self._report()
        if not self._backlog.count:
            return None
        # Soon, since a new lease can shorten the wait, but not so soon that requests become tiny.
        return min(max(self._delay(), 0.25 if self._context.stop.draining else 1), 2)

    def _fill(self, pages: Iterator[bool]) -> None:
        """In an outage, put what fits out of the way of rotation. The rest can wait in the files."""
        while self._backlog.bytes < MAX_BACKLOG_BYTES and next(pages, None):
            self._report()

    def _make_room(self) -> bool:
        """Whether to read on. So far over the limit, a later error is worth more than an earlier detail.

        In the last flush no later error will come, so `sync` takes its time and drops nothing.
        """
        if self._backlog.bytes <= MAX_BACKLOG_BYTES:
            return True
        if self._context.stop.draining:
            return False
        count, size = self._backlog.shed(MAX_BACKLOG_BYTES)
        self._context.tally.dropped("backlog-full", size=size, count=count)
        return True

    def _delay(self) -> float:
        return max(self._bytes.delay(), self._entries.delay())

    def _send(self, at_least: int) -> None:
        backlog = self._backlog
        self._report()
        while (backlog.count >= at_least or backlog.bytes >= _BATCH_BYTES) and (batch := self._next_batch()):
            self._context.stop.check()
            try:
                refusals = self._writer.write(list(batch.values()))
            except WriteError as error:
                if error.failure is not Failure.QUOTA:
                    raise
                self._bytes.exhausted()
                self._context.tally.failed(error)
                return
            if refusals is None:  # halve the batch until the bad entry is alone
                self._batch_entries = len(batch) // 2
            else:
                self._settle(batch, refusals)

    def _next_batch(self) -> dict[int, Entry]:
        room, space = self._batch_entries, _BATCH_BYTES

        def admit(size: int) -> bool:
            nonlocal room, space
            if room <= 0 or space <= 0 or self._delay():
                return False
            room, space = room - 1, space - size
            self._bytes.spend(size)
            self._entries.spend()
            return True

        return self._backlog.first(admit)

    def _settle(self, batch: dict[int, Entry], refusals: dict[int, str]) -> None:
        self._backlog.remove(batch)
        self._bytes.accepted()
        self._batch_entries = min(2 * self._batch_entries, _BATCH_ENTRIES)
        stored = []
        for index, entry in enumerate(batch.values()):
            if index in refusals:
                self._context.tally.dropped("rejected", refusals[index], len(entry.encoded))
            else:
                stored.append(entry)
        if stored:
            last_step = max((entry.step for entry in stored if entry.step is not None), default=None)
            self._context.tally.sent(len(stored), sum(len(entry.encoded) for entry in stored), last_step)
        self._report()

    def _report(self) -> None:
        self._bytes.backlog = self._backlog.bytes
        self._context.tally.pending(self._backlog.count, self._backlog.bytes)


def _explorer_url(context: Context) -> str:
    target = context.settings.cloud_logging
    assert target
    run_name = context.settings.identity.run_name.replace("\\", "\\\\").replace('"', '\\"')
    query = quote(f'labels.run_name="{run_name}"', safe="")
    return f"https://console.cloud.google.com/logs/query;query={query}?project={quote(target.project)}"
