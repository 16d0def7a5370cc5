"""The agent's call to the controller: health goes up; quota, the instance and tighter limits come down."""

from runtelemetry.contract.record import DeliveryRecord, TrainerExit
from runtelemetry.contract.settings import Interval
from runtelemetry.contract.wire import Wire

CHECK_IN_PATH = "/v1/check-in"
CHECK_IN_SECONDS = 30
MAX_CHECK_IN_BYTES = 64 * 1024


class Rates(Wire, frozen=True):
    """Amounts of a project's quota: wanted by a pod, or leased to it. None means no part in that quota."""

    vertex_requests_per_minute: float | None = None
    logging_bytes_per_minute: float | None = None


class LiveLimits(Wire, frozen=True):
    """The ceilings now in force. A pod applies the stricter of each and what it was admitted with."""

    min_flush_seconds: float = 0
    console_interval: Interval = Interval()
    console_lines_per_second: float | None = None
    logging_entries_per_second: float | None = None
    logging_bytes_per_second: float | None = None
    vertex_requests_per_minute: float | None = None
    console_bytes_per_second: float | None = None


class CheckIn(Wire, frozen=True):
    record: DeliveryRecord
    demand: Rates = Rates()
    held: Rates = Rates()  # lets a restarted controller learn what it had leased


class Reply(Wire, frozen=True):
    lease: Rates = Rates()
    limits: LiveLimits = LiveLimits()
    tensorboard: str = ""  # projects/P/locations/L/tensorboards/T
    next_seconds: float = CHECK_IN_SECONDS
    trainer_exit: TrainerExit | None = None  # What the kubelet saw, for the record of a pod with no relay.
    stopping: bool = False  # The pod is being deleted or evicted.
