"""How one pod's training is doing, and what its console says of a failure."""

from bisect import bisect_left
from typing import Literal

from runtelemetry.contract.wire import Wire

MOST_METRICS = 24
MOST_CURVE_POINTS = 32

HealthState = Literal["Starting", "Healthy", "Stalled", "NonFinite", "Slowed"]
Number = float | str  # JSON has no "NaN", "Infinity" or "-Infinity", so those are text, which `float` reads.


class Vitals(Wire, frozen=True):
    step: int | None = None
    total_steps: int | None = None
    metrics: dict[str, Number] = {}  # The latest value of each tag.
    loss_tag: str = ""  # Which of them is the training loss.
    curve: tuple[float, ...] = ()  # The loss from the first step to the latest, at even distances.
    first_step: int | None = None
    seconds_per_step: float | None = None  # The usual pace, without pauses.
    seconds_left: float | None = None
    health: HealthState | None = None  # None if the pod has told us nothing, or its trainer has ended.
    health_message: str = ""
    is_regular: bool = False  # Steps have come so often that their absence means something by itself.


class Evidence(Wire, frozen=True):
    """The error that tells most, among the last lines of a trainer that failed."""

    kind: str  # Its class, such as GpuMemory or PeerLost.
    line: str
    is_effect: bool = False  # It follows from something that happened on another rank.
    peer: str = ""  # The IP address or the rank that such an error names.
    context: tuple[str, ...] = ()  # The traceback around the line.


def as_number(value: float) -> Number:
    return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(str(value), value)


def evenly_spaced(curve: list[tuple[int, float]], count: int) -> list[tuple[int, float]]:
    """At most `count` points of a curve whose steps never fall."""
    if len(curve) <= count:
        return curve
    steps = [step for step, _ in curve]
    first, span = steps[0], steps[-1] - steps[0]
    return [curve[bisect_left(steps, first + span * each // (count - 1))] for each in range(count)]
