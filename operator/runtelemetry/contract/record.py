"""The delivery record: what one pod has sent, still holds, and lost. Users keep these in their buckets."""

from typing import Literal

from runtelemetry.contract.settings import Identity, Workload
from runtelemetry.contract.vitals import Evidence, Vitals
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
    """How one life of the trainer ended, as a relay or the kubelet saw it."""

    code: int
    at: float
    stopped: bool = False  # It had been told from outside to end, so its code blames nobody.
    reason: str = ""  # The kubelet's word for it, such as OOMKilled.
    console_end: int = 0  # How many bytes of the container's console there were by then.
    evidence: Evidence | None = None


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
    earlier_exits: tuple[TrainerExit, ...] = ()  # The latest ends after which the trainer started again.
    earlier_lives: int = 0  # How many such ends there were in all.
    vitals: Vitals | None = None
    workload: Workload | None = None
    container: str = ""  # The trainer's.
    requests: int = 0  # How many requests the agent has made to its store.
    printed_bytes: int = 0  # What the pod's relays were given.
    shown_bytes: int = 0  # What they let through to the containers' logs.
