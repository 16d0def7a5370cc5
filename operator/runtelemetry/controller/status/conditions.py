"""Conditions, as Flux has them: Ready sums up, and Reconciling and Stalled appear only while they hold."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from runtelemetry.api.status import Condition, RunStatus, Uninjected
from runtelemetry.contract.admission import Notice
from runtelemetry.controller.runs.diagnosis import plural, wrote_nothing
from runtelemetry.vertex.provisioning import Outcome

VERTEX_READY = "VertexReady"
_LONGEST_MESSAGE = 2000


def condition(kind: str, status: Literal["True", "False", "Unknown"], reason: str, message: str) -> Condition:
    return Condition(type=kind, status=status, reason=reason, message=message[:_LONGEST_MESSAGE])


def stalled(reason: str, message: str) -> list[Condition]:
    """Nothing will improve until someone edits a manifest."""
    return [condition("Ready", "False", reason, message), condition("Stalled", "True", reason, message)]


def ready(message: str, vertex: Condition | None) -> list[Condition]:
    if vertex is None or vertex.status == "True":
        return [condition("Ready", "True", "Ready", message), *filter(None, [vertex])]
    return [
        condition("Ready", vertex.status, vertex.reason, vertex.message),
        condition("Reconciling", "True", vertex.reason, vertex.message),
        vertex,
    ]


def vertex_ready(outcome: Outcome | None, previous: Iterable[Condition]) -> Condition:
    if outcome is None:  # After a restart, the old condition stands until Google has been asked.
        unasked = condition(VERTEX_READY, "Unknown", "Checking", "Looking for the instance.")
        return next((each for each in previous if each.type == VERTEX_READY), unasked)
    if outcome.ready:
        return condition(VERTEX_READY, "True", outcome.reason, outcome.message)
    under_way = outcome.reason in ("Creating", "Deleting")
    return condition(VERTEX_READY, "Unknown" if under_way else "False", outcome.reason, outcome.message)


def injected(uninjected: Uninjected) -> Condition:
    if not uninjected.count:
        return condition("Injected", "True", "NoneMissed", "No pod is known to have missed injection.")
    message = (
        f"No agent in {plural(uninjected.count, 'pod')}, such as {uninjected.pods[0]}. Unless a notice"
        " says why, it was created while the webhook was down, or before this applied."
        " A pod cannot gain an agent, so create it again."
    )
    return condition("Injected", "False", "UninjectedPods", message)


def consistent(contradictions: Sequence[Notice]) -> Condition:
    if not contradictions:
        return condition("Consistent", "True", "Consistent", "It agrees with itself and the other policies.")
    return condition(
        "Consistent", "False", contradictions[0].reason, ". ".join(each.message for each in contradictions)
    )


def delivering(runs: Sequence[RunStatus]) -> Condition:
    """About the runs under way, or else the one that ended last. `runs` are newest first."""
    current = [run for run in runs if run.ended_at is None] or runs[:1]
    if not current:
        return condition("Delivering", "Unknown", "NoRuns", "No pod has been injected yet.")
    ill = [run for run in current if run.state in ("Degraded", "Incomplete") or wrote_nothing(run.pods)]
    if ill:
        run = ill[0]
        reason = run.state if run.state in ("Degraded", "Incomplete") else "WroteNothing"
        others = f" (and {plural(len(ill) - 1, 'other')})" if len(ill) > 1 else ""
        return condition("Delivering", "False", reason, f"Run {run.name}{others}: {run.message}")
    if current[0].state == "Complete":
        return condition("Delivering", "True", "Complete", f"Run {current[0].name} lost nothing.")
    if any(sink.state == "ok" for run in current for sink in run.sinks):
        return condition("Delivering", "True", "Delivering", "Data is arriving.")
    return condition("Delivering", "Unknown", "Waiting", "No destination has acknowledged data yet.")


def stamped(
    conditions: Iterable[Condition], previous: Iterable[Condition], generation: int, now: datetime
) -> list[Condition]:
    since = {(each.type, each.status): each.last_transition_time for each in previous}
    return [
        each.model_copy(
            update={
                "observed_generation": generation,
                "last_transition_time": since.get((each.type, each.status)) or now,
            }
        )
        for each in conditions
    ]
