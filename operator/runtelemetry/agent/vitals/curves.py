"""Reads the trainer's spool for its steps and values. The relay never does this, so that it stays fast."""

import math
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.discovery.scan import curves_root
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.runner import Runner
from runtelemetry.agent.pipeline.stages import Chunk, Processor, Sink
from runtelemetry.agent.sources.console import ConsoleSource, SpoolFile, spool_files
from runtelemetry.agent.sources.lives import Lives
from runtelemetry.agent.vitals.console_reader import ConsoleReader
from runtelemetry.agent.vitals.curve_files import Outbox, make_room
from runtelemetry.agent.vitals.samples import News
from runtelemetry.runs.signatures import TAIL_BYTES

TURN_BYTES = 256 * 1024
LAST_FLUSH_BYTES = 8 * 2**20
_SPOOL_ID = b"vitals"
_GAP = "The curves in the run folder console have a gap: the trainer printed faster than they could be read."
_SECOND_COUNT = (
    "The console's step count began again, as for an evaluation, a stage or a fold, and those lines "
    "made no curve. If they should, print a step that keeps rising."
)


class _Memory(msgspec.Struct):
    reader: ConsoleReader = msgspec.field(default_factory=ConsoleReader)
    outbox: Outbox = msgspec.field(default_factory=Outbox)
    offset: int = 0


class Curves(Processor):
    def __init__(self, context: Context, lives: Lives, take: Callable[[News], None], keeps: bool) -> None:
        """It hands all news to `take`, and writes the points only if it `keeps` them."""
        assert context.settings.console
        self._context, self._lives, self._take = context, lives, take
        self._root = curves_root(context.settings) if keeps else None
        self._table = context.state.table("vitals/console", _Memory)
        self._memory = self._table.get() or _Memory()
        self._news: list[News] = []
        self._is_draft = False
        self._starts: list[int] = []
        self._skip_to = 0
        self._file: SpoolFile | None = None
        self._queue = context.new_queue("console", lambda _: self._file)
        self._runner = Runner(context, ConsoleSource(), Sink(), [self], self._queue)
        self._pattern = None
        if pattern := context.settings.console.step_pattern:
            from runtelemetry.agent.vitals.step_pattern import StepPattern

            self._pattern = StepPattern(pattern)

    def read_to(self, container: str) -> float:
        """The end of the console stays, since it may have to explain a failure."""
        return self._memory.offset - TAIL_BYTES if container == self._lives.container else math.inf

    def read(self, find: Callable[[str], WatchedFile | None], is_last: bool = False) -> int:
        """Take one turn, and say how many bytes that were. `find` tells what the scan has seen."""
        settings = self._context.settings
        spools = spool_files(settings.console_dir, _SPOOL_ID, ended=False)
        history = self._lives.history()
        self._starts = [each.console_start or 0 for each in (*history.earlier, history.latest)]
        if not settings.storage:  # Otherwise the archive frees them.
            for name, each in spools.items():
                each.spool().free(self.read_to(name))
        self._write()
        file, start = spools.get(self._lives.container), self._memory.offset
        if not file or file.size <= start or (self._root and not (is_last or make_room(self._root, find))):
            return 0
        oldest = min((each.start for each in file.spool().segments), default=0)
        self._skip_to = max(oldest, file.size - LAST_FLUSH_BYTES if is_last else 0)
        stops = [
            file.size,
            max(start, self._skip_to) + TURN_BYTES,
            *(at for at in self._starts if at > start),
        ]
        self._file = replace(file, size=min(stops))
        self._queue.update([self._file])
        self._runner.flush()
        self._write()
        if self._root and self._memory.reader.series.has_left_out:
            self._context.ledger.note(_SECOND_COUNT)
        if self._pattern and self._pattern.problem:
            self._context.ledger.note(f"stepPattern makes no curves: {self._pattern.problem}")
        return self._memory.offset - start

    def process(self, chunk: Chunk) -> Chunk:
        memory, self._is_draft = self._memory, True
        if chunk.start in self._starts:
            memory.reader = ConsoleReader()
        memory.offset = chunk.end.offset
        data = b"" if chunk.lost else (chunk.data or b"")[max(0, self._skip_to - chunk.start) :]
        if len(data) < chunk.end.offset - chunk.start:
            memory.reader.lose_track()
            data = data.partition(b"\n")[2]
            if self._root:
                self._context.ledger.note(_GAP)
        news = memory.reader.feed(data, self._pattern.find if self._pattern else None)
        if self._root:
            memory.outbox.add(news.samples, self._context.clock.wall())
        if chunk.start >= self._starts[-1]:  # An earlier life says nothing of the present health.
            self._news.append(news)
        return chunk

    def commit(self, families: set[str]) -> None:
        self._table.put("", self._memory)
        for news in self._news:
            self._take(news)
        self._news, self._is_draft = [], False

    def roll_back(self, families: set[str]) -> None:
        if self._is_draft:
            self._memory, self._news, self._is_draft = self._table.get() or _Memory(), [], False

    def _write(self) -> None:
        if self._root and self._memory.outbox.data:
            self._memory.outbox.write(self._root)
            self._table.put("", self._memory)
