"""The three kinds of stage that the runner joins, and what passes between them."""

import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from runtelemetry.agent.discovery.files import Content, WatchedFile
from runtelemetry.agent.pipeline.position import START, Position
from runtelemetry.contract.record import Omission

Positions = dict[tuple[str, bytes], Position]  # The key is a file's name and its first bytes.


@dataclass(slots=True)
class Chunk:
    """Consecutive records of one file, and whatever was stepped over or left out among them."""

    file: WatchedFile
    start: int
    end: Position
    records: list[bytes] = field(default_factory=list)
    data: bytes | None = None  # The records as they stand in the file, unless a processor has changed them.
    offsets: list[int] | None = None  # Where each record stands, once they are no longer consecutive.
    lost: tuple[Omission, ...] = ()
    skipped: tuple[Omission, ...] = ()
    in_doubt: bool = False  # The destination has come past these records, but lacks some that were held back.

    def located(self, framing: int = 0) -> Iterable[tuple[int, bytes]]:
        """Each record with its offset."""
        sizes = (len(record) + framing for record in self.records)
        return zip(self.offsets or accumulate(sizes, initial=self.start), self.records, strict=False)


class Reading(NamedTuple):
    """What a source is asked to read."""

    file: WatchedFile
    content: Content
    start: Position
    stop: int
    settled: int  # What is wrong before this offset has had its time to be mended, and will stay wrong.
    room: Callable[[], int]  # How many records the next chunk may hold.


class Source:
    framing = 0  # The bytes that each record takes in the file besides its own.
    waits_for_holes = False

    def read(self, reading: Reading) -> Iterator[Chunk]:
        raise NotImplementedError

    def stands_at_hole(self, content: Content, position: Position) -> bool:
        """Whether reading stopped before the end for another reason than an unfinished last record."""
        return False

    def resume(self, content: Content, position: Position) -> Position | None:
        """Where to go on in a file that no longer holds what was read. None means to wait for more."""
        return START


class Processor:
    """It stands between a source and a sink. What it remembers moves with the runner's commits."""

    def process(self, chunk: Chunk) -> Chunk:
        return chunk

    def holding(self) -> Iterable[WatchedFile]:
        """The files from which records were held back at the last commit."""
        return ()

    def held_names(self, families: set[str]) -> Iterable[str]:
        """The files of these families that will have points held back once the batch is committed."""
        return ()

    def release(self, file: WatchedFile, before: int = sys.maxsize) -> Chunk | None:
        """What is held back from a file, up to an offset."""
        return None

    def commit(self, families: set[str]) -> None:
        """All that was processed of these families of files is safe."""

    def roll_back(self, families: set[str]) -> None:
        """All that was processed of them since the last commit will be read again."""


@dataclass
class Receipt:
    """What became of a batch. Its bytes are delivered, but for those that are named here."""

    items: int = 0
    size: int = 0  # As sent.
    last_step: int | None = None
    stored_at: str = ""
    lost: list[Omission] = field(default_factory=list)
    skipped: list[Omission] = field(default_factory=list)
    queued_bytes: int = 0  # The sink keeps these in the state store, and books them when they leave.
    enqueue: Callable[[sqlite3.Connection], object] | None = None  # It is part of the commit.


class Batch:
    """What goes to a destination at once."""

    def add(self, chunk: Chunk) -> None:
        """Take all of a chunk."""

    def room(self) -> int:
        """How many more records are welcome. At zero the batch is exported."""
        return sys.maxsize

    def export(self, positions: Positions) -> Receipt:
        """Send the batch, which brings its files to `positions`. Raise, and it is all read again."""
        return Receipt()

    def close(self) -> None:
        """Free what the batch holds, whether or not it was exported."""


class Sink:
    """A destination. This plain one takes everything and sends nothing, for a processor that needs none."""

    partitions_at_once = 1

    def batch(self, partition: str) -> Batch:
        return Batch()

    def partition(self, file: WatchedFile) -> str:
        """Files of one partition share batches, and go in order."""
        return ""

    def stored(self, file: WatchedFile, head: bytes) -> Iterable[tuple[str, Position]]:
        """How far the destination holds those files of this partition that begin so, by their names."""
        return ()

    def skim(self, chunk: Chunk) -> None:
        """See records that the destination holds already."""
