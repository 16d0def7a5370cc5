"""All that a sink is given, and all that is asked of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.ledger import Ledger
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.state import State
from runtelemetry.agent.pipeline.stop import Clock, Stop
from runtelemetry.contract.checkin import Reply
from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Settings
from runtelemetry.quota.allowance import Allowance
from runtelemetry.stores import Store


class Job(Protocol):
    """The work of one thread of the agent."""

    def flush(self) -> float | None:
        """Do what is due. For a sink, this is called after each scan of the watched paths.

        Raise on failure: the error is recorded, and the call is repeated after a pause. Return a number of
        seconds to be called again sooner than the next scan. With nothing new, make no request.

        Once `stop.draining` is set, send what was being held back too. The calls then go on until nothing
        is pending or the time is up, and a call that is still in progress at that point is abandoned.
        """


@dataclass(frozen=True)
class Limits:
    """The sizes that shape a stream in a bucket. Tests lower them, so that kilobytes do what gigabytes do."""

    write_bytes: int = 30 * 2**20
    in_memory_bytes: int = 2**20  # A larger write waits on disk.
    # A server-side append takes time in proportion to the object, and a reader in proportion to their number.
    roll_bytes: int = 32 * 2**20
    roll_writes: int = 60  # That makes 144 objects a day at the default flush interval.
    max_object_bytes: int = 256 * 2**20
    # The next write adds a copy, and GCS keeps the tails too: 32 times the data in all.
    kept_copies: int = 30
    metadata_bytes: int = 1900


@dataclass(frozen=True)
class Context:
    """Each sink has its own."""

    settings: Settings
    queue: FileQueue  # The watched files that this sink takes.
    ledger: Ledger
    state: State
    stop: Stop
    limits: Limits
    allowance: Allowance  # The pod's rate limits, for the Google sinks.
    reply: Callable[[], Reply]  # The controller's latest word, or the defaults until there is one.
    store: Callable[[], Store]  # The pod's one store, which is opened at the first call.
    give_way: Callable[[], object]  # Bulk senders call this often. It waits briefly for event data to leave.
    # How far a container's spool has been read for vital signs. Only what lies before that may be freed.
    console_read_to: Callable[[str], float] = lambda _: math.inf
    trainer_exit: Callable[[], TrainerExit | None] = lambda: None

    @property
    def clock(self) -> Clock:
        return self.stop.clock

    @property
    def flush_seconds(self) -> float:
        return max(self.settings.flush_seconds, self.reply().limits.min_flush_seconds)

    def new_queue(self, name: str, find: Callable[[str], WatchedFile | None]) -> FileQueue:
        """A further queue on the same ledger, for files that the sink finds by itself."""
        return FileQueue(f"{self.queue.name}.{name}", self.ledger, self.state, self.stop, find)

    def working(self) -> None:
        """Call this between the steps of a long job."""
        self.stop.check()
        self.ledger.progressed()
