"""The delivery record: what one pod has sent, still holds, and lost. Users keep these in their buckets."""

from typing import Literal

from runtelemetry.contract.settings import Identity
from runtelemetry.contract.wire import Wire

RECORD_VERSION = 1

# A note that begins so is true of one pod, and misleads when it is said of the whole run.
NOTHING_WRITTEN = "Nothing was written to"

SinkName = str  # A record from another release may name sinks that this one does not know.
# "ok" needs data that the destination has acknowledged; before that a sink is "waiting".
SinkState = Literal["waiting", "ok", "failing"]


class Omission(Wire, frozen=True):
    """Everything that was left out for one reason."""

    reason: str  # A `Reason`, or one that another release knows.
    count: int
    bytes: int = 0
    examples: tuple[str, ...] = ()


class SinkRecord(Wire, frozen=True):
    """One sink's ledger: written equals delivered, plus pending, plus skipped, plus dropped.

    Those five are in bytes of the trainer's own files. `sent_bytes` is what went over the wire.
    """

    state: SinkState = "waiting"
    location: str = ""  # a URL at which this pod's data can be found
    last_step: int | None = None
    written_bytes: int = 0  # Release 0.1.0 counts neither this nor `delivered_bytes`.
    delivered_bytes: int = 0
    sent_items: int = 0
    sent_bytes: int = 0
    pending_items: int = 0
    pending_bytes: int = 0
    pending_examples: tuple[str, ...] = ()
    lag_seconds: float = 0  # how long the oldest pending data has waited
    dropped: tuple[Omission, ...] = ()  # wanted, and lost
    skipped: tuple[Omission, ...] = ()  # left out by a setting, or of a kind that the destination lacks
    errors: int = 0
    last_error: str = ""
    notes: tuple[str, ...] = ()

    @property
    def settled_bytes(self) -> int:
        return self.delivered_bytes + sum(each.bytes for each in (*self.skipped, *self.dropped))

    @property
    def whole(self) -> bool:
        """Whether all that was written was delivered, or skipped on purpose. Nothing else is success."""
        # A failing sink has work left, even if it cannot tell how much.
        pending = self.pending_items or self.pending_bytes or self.state == "failing"
        return not (pending or self.dropped or self.written_bytes > self.settled_bytes)


class TrainerExit(Wire, frozen=True):
    """Known only when a relay was there to see it."""

    code: int
    at: float


class DeliveryRecord(Wire, frozen=True):
    version: int
    identity: Identity
    started_at: float  # times are seconds since the epoch
    updated_at: float
    sinks: dict[SinkName, SinkRecord]
    final: bool = False  # the agent has stopped: what is pending now is missing
    wrote_nothing: bool = False
    trainer_exit: TrainerExit | None = None
    restarts: int = 0  # How often the agent was started again inside its container.
    last_restart: str = ""  # What ended the agent the last time.
    notes: tuple[str, ...] = ()
