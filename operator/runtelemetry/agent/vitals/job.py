"""Takes the vital signs. It has its own queue, so that a store's outage cannot look like a stall."""

import math
import threading
from collections.abc import Callable

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.discovery.scan import curves_root
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.redaction import describe
from runtelemetry.agent.pipeline.runner import Runner
from runtelemetry.agent.pipeline.stages import Sink
from runtelemetry.agent.sources.events import CHUNK_BYTES, EventSource
from runtelemetry.agent.sources.lives import Lives
from runtelemetry.agent.vitals.curves import Curves
from runtelemetry.agent.vitals.event_reader import EventReader
from runtelemetry.agent.vitals.samples import News, Sample
from runtelemetry.agent.vitals.signs import Signs

CONSOLE_BYTES_PER_SECOND = 4 * 2**20
_LOOK_SECONDS = 1
_FILE_TIME_ERROR = 0.02  # A file's time comes from a coarser clock.


class VitalSigns:
    def __init__(self, context: Context, lives: Lives, keeps_curves: bool, tell: Callable[[], None]) -> None:
        """It calls `tell` when someone should hear at once of a new verdict or a new exit."""
        self._context, self._lives, self._tell = context, lives, tell
        settings, now = context.settings, context.clock.wall()
        self._table = context.state.table("vitals/signs", Signs)
        self._signs = self._table.get() or Signs(now, lives.history().count)
        self._table.put("", self._signs)
        self._events = Runner(context, EventSource(CHUNK_BYTES), Sink(), [EventReader(self._take_events)])
        self._curves = Curves(context, lives, self._take_console, keeps_curves) if settings.console else None
        self._reading = threading.Lock()
        self._ended = False
        self._told: object = None
        self.latest = self._signs.vitals(settings.health, self._signs.pulse.alive_at or now)

    def takes(self, file: WatchedFile) -> bool:
        return file.kind == "events" and file.root.path != curves_root(self._context.settings)

    def console_read_to(self, container: str) -> float:
        return self._curves.read_to(container) if self._curves else math.inf

    def notes(self) -> tuple[str, ...]:
        totals = self._context.ledger.totals
        failing = [f"The vital signs cannot be taken: {totals.last_error}"] * (totals.state == "failing")
        return (*totals.notes, *failing)

    def flush(self) -> float | None:
        self._follow_lives()
        self._events.flush()
        with self._reading:
            if not self._curves or self._ended:
                self._judge()
                return None
            read = self._curves.read(self._context.queue.find)
            self._judge()
        return read / CONSOLE_BYTES_PER_SECOND if read > CHUNK_BYTES // 2 else _LOOK_SECONDS

    def read_last_lines(self) -> None:
        """The scan calls this before its last look, which must come whatever happens here."""
        with self._reading:
            self._ended = True
            try:
                self._follow_lives()
                while self._curves and self._curves.read(self._context.queue.find, is_last=True):
                    pass
            except Exception as error:
                self._context.ledger.note(f"The last lines of the console made no curves: {describe(error)}")

    def _follow_lives(self) -> None:
        history = self._lives.history()
        with self._context.state.lock:
            has_relay = history.latest.console_start is not None
            if history.count != self._signs.life or has_relay > self._signs.expects_steps:
                if history.count != self._signs.life:
                    self._signs.restart(history.count, history.latest.began_at)
                self._signs.expects_steps |= has_relay
                self._table.put("", self._signs)

    def _take_console(self, news: News) -> None:
        with self._context.state.lock:
            self._signs.take_console(news, self._context.clock.wall())
            self._table.put("", self._signs)

    def _take_events(self, file: WatchedFile, samples: list[Sample]) -> None:
        is_old = file.modified_ns / 1e9 < self._signs.began_at - _FILE_TIME_ERROR
        with self._context.state.lock:
            self._signs.take_events(samples, self._context.clock.wall(), is_old)
            self._table.put("", self._signs)
        self._context.give_way()

    def _judge(self) -> None:
        context, history = self._context, self._lives.history()
        with context.state.lock:
            self.latest = self._signs.vitals(context.settings.health, context.clock.wall())
        news = self.latest and self.latest.health, history.count, history.latest.end
        if news != self._told:
            self._told = news
            self._tell()
