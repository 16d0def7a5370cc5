"""The training's side of a run's summary. The controller and the commands both make it here."""

import math
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple

from runtelemetry.api.status import Attempt, Failure, Summary, TrainingState
from runtelemetry.runs import progress
from runtelemetry.runs.blame import blame, is_cause
from runtelemetry.runs.lives import Life, latest, numbered

_MOST_ATTEMPTS = 10
_MOST_NODES = 16
_CLEANING_UP_SECONDS = 60  # A workload that ends by its leader's success stops the others within this time.
_OUTCOME = (
    "state",
    "state_message",
    "failure",
    "attempts",
    "history",
    "odd_ranks",
    "nodes",
    *progress.FIELDS,
)


class Ending(NamedTuple):
    """What a workload itself says of its end."""

    state: TrainingState
    message: str = ""


def whole_second(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def summarise(
    lives: list[Life], is_over: bool, elapsed: float, ending: Ending | None, earlier: Summary | None
) -> dict[str, Any]:
    """The fields of a `Summary`. An `earlier` one stands in for the pods that are no longer known."""
    newest = max((life.started_at for life in lives), default=0)
    if (
        earlier
        and earlier.ended_at
        and is_over
        and earlier.state != "Ended"
        and newest <= earlier.ended_at.timestamp()
    ):
        return {name: getattr(earlier, name) for name in _OUTCOME}
    known = {name: getattr(earlier, name) for name in _OUTCOME} if earlier else {}
    if not lives:
        return known | {"state": "Stopped", "state_message": "Its pods were deleted while no controller ran."}

    # An attempt is taken from the earlier summary only if none of its pods is left.
    first_end = min(life.ended_at or math.inf for life in lives)
    past = [
        each
        for each in known.get("history", ())
        if each.ended_at and each.ended_at.timestamp() < first_end - 1
    ]
    lives = numbered(lives, past[-1].number + 1 if past else 0)
    last = latest(lives)
    by_number = groupby(sorted(lives, key=lambda life: life.number), key=lambda life: life.number)
    attempts = [_attempt(number, list(group)) for number, group in by_number]
    failure = _final_failure(lives, last) if is_over else _latest_failure([*past, *attempts], earlier)
    state, message = _state(last, failure, ending) if is_over else (_open_state(last), "")
    if is_over and state != "Failed":
        attempts[-1].state = state
    return {
        **{name: known[name] for name in progress.FIELDS if known},
        **progress.vital_signs(lives, last, elapsed, known.get("first_step")),
        **({} if is_over else progress.health(last)),
        "state": state,
        "state_message": message,
        "failure": None if state in ("Succeeded", "Stopped") else failure,
        "attempts": attempts[-1].number + 1,
        "history": [_without_context(each) for each in [*past, *attempts][-_MOST_ATTEMPTS:]],
        "odd_ranks": progress.odd_ranks(last),
        "nodes": sorted({life.identity.node for life in last} - {""})[:_MOST_NODES],
    }


def columns(run: Summary) -> dict[str, str]:
    """The same words for kubectl and for `runtelemetry runs`."""
    step = "/".join(f"{each:,}" for each in (run.step, run.total_steps) if each is not None)
    loss = run.metrics.get(run.loss_tag)
    return {
        "health": run.health or "-",
        "step": step or "-",
        "loss": "-" if loss is None else number_text(loss),
        "eta": "-" if run.seconds_left is None else duration_text(run.seconds_left),
    }


def number_text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"


def duration_text(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def _open_state(lives: list[Life]) -> TrainingState:
    unended = [life for life in lives if life.ended_at is None] or lives
    return "Running" if any(life.has_begun for life in unended) else "Pending"


def _state(last: list[Life], failure: Failure | None, ending: Ending | None) -> tuple[TrainingState, str]:
    stopped = [life.stop for life in last if life.stop]
    if ending and ending.state == "Succeeded":
        return ending
    if failure:
        return "Failed", ""
    if stopped:
        first = min(stopped)
        done = (life.ended_at or 0 for life in last if life.has_succeeded and life.identity.speaks_for_run)
        if not ending and not first.kind and any(-1 < first.at - at < _CLEANING_UP_SECONDS for at in done):
            return "Succeeded", ""
        who = (
            "It was"
            if last[0].identity.kind == "Process"
            else "Its pods were"
            if stopped[1:]
            else "A pod was"
        )
        return ending if ending and not first.kind else ("Stopped", f"{who} {first.cause}.")
    # Without a relay or a controller, a rank may leave no exit code. One that did speaks for the rest.
    return ("Succeeded", "") if any(life.has_succeeded for life in last) else ("Ended", "")


def _final_failure(lives: list[Life], last: list[Life]) -> Failure | None:
    """If the last lives show only effects, the cause may be a rank that was replaced while they ran."""
    if any(map(is_cause, last)) or not any(life.has_failed for life in last):
        return blame(last)
    since = min(life.started_at for life in last)
    return blame([*last, *(life for life in lives if is_cause(life) and (life.ended_at or 0) >= since)])


def _latest_failure(attempts: list[Attempt], earlier: Summary | None) -> Failure | None:
    found = next((each.failure for each in reversed(attempts) if each.failure), None)
    stored = earlier.failure if earlier else None
    return stored if stored and not (found and found.at > stored.at) else found


def _attempt(number: int, lives: list[Life]) -> Attempt:
    failure, ends = blame(lives), [life.ended_at for life in lives if life.ended_at is not None]
    is_over = len(ends) == len(lives)
    return Attempt(
        number=number,
        state=_state(lives, failure, None)[0] if is_over or failure else _open_state(lives),
        started_at=whole_second(min(life.started_at for life in lives)),
        ended_at=whole_second(max(ends)) if is_over else None,
        failure=failure,
    )


def _without_context(attempt: Attempt) -> Attempt:
    if not (attempt.failure and attempt.failure.context):
        return attempt
    return attempt.model_copy(update={"failure": attempt.failure.model_copy(update={"context": []})})
