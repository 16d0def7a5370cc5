"""A run's vital signs and its health, from those of its ranks."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

from runtelemetry.api.status import Condition, OddRank
from runtelemetry.contract.vitals import (
    MOST_CURVE_POINTS,
    MOST_METRICS,
    HealthState,
    Number,
    Vitals,
    evenly_spaced,
)
from runtelemetry.runs.lives import Life, rank_order

ILLNESSES: tuple[HealthState, ...] = ("NonFinite", "Stalled", "Slowed")
FIELDS = ("step", "total_steps", "first_step", "metrics", "loss_tag", "loss_curve", "goodput")
_MOST_ODD_RANKS = 8
_LONGEST_TEXT = 300
_LARGEST = 2**63 - 1

Reporting = list[tuple[Life, Vitals]]


def vital_signs(
    lives: list[Life], last: list[Life], elapsed: float, first_step: int | None
) -> dict[str, Any]:
    """Empty if no rank has told of a step. `first_step` is what an earlier summary knew."""
    stepping = _stepping(last) or _stepping(lives)[-1:]  # A new attempt may not have begun to step.
    if not stepping:
        return {}
    # Many ranks may print a step, and only one the loss.
    speaker, main = min(stepping, key=lambda each: (not each[1].loss_tag, rank_order(each[0].rank)))
    step = max(vitals.step or 0 for _, vitals in stepping)
    firsts = [first_step, *(vitals.first_step for _, vitals in _stepping(lives))]
    first = min((each for each in firsts if each is not None), default=step)
    useful = (step - first) * (main.seconds_per_step or 0)
    is_open = any(life.ended_at is None for life, _ in stepping) and main.health != "Stalled"
    metrics = islice(main.metrics.items(), MOST_METRICS)
    return {
        "step": _whole(step),
        "total_steps": _whole(main.total_steps),
        "first_step": _whole(first),
        "seconds_left": _whole(main.seconds_left) if is_open else None,
        "metrics": {tag[:_LONGEST_TEXT]: _number(value) for tag, value in metrics},
        "loss_tag": main.loss_tag[:_LONGEST_TEXT],
        "loss_curve": _joined_curve([each for life, each in _stepping(lives) if life.rank == speaker.rank]),
        "goodput": round(min(useful / elapsed, 1), 2) if useful > 0 and elapsed > 0 else None,
    }


def health(last: list[Life]) -> dict[str, Any]:
    """Empty for a run that tells us nothing."""
    judged = [
        (life, life.vitals) for life in last if life.ended_at is None and life.vitals and life.vitals.health
    ]
    if not judged:
        return {}
    judged.sort(key=lambda each: rank_order(each[0].rank))
    ill = {illness: _evidence(_suffering(illness, judged), len(last)) for illness in ILLNESSES}
    found = [illness for illness in ILLNESSES if ill[illness]]
    is_stepping = any(vitals.health != "Starting" for _, vitals in judged)
    state = found[0] if found else "Healthy" if is_stepping else "Starting"
    return {
        "health": state,
        "health_message": " ".join(ill[illness] for illness in found),
        "conditions": [
            Condition(
                type=name, status="True" if text else "False", reason=name if text else state, message=text
            )
            for name, text in ill.items()
        ],
    }


def odd_ranks(last: list[Life]) -> list[OddRank]:
    """Those whose state is not the most common one."""
    states = [_describe(life) for life in last]
    kinds = [kind for kind, _ in states if kind]
    usual = max(sorted(set(kinds)), key=lambda kind: (kinds.count(kind), kind == "Healthy"), default="")
    odd = [
        (life, text)
        for life, (kind, text) in zip(last, states, strict=True)
        if kind not in ("", usual) and text
    ]
    odd.sort(key=lambda each: rank_order(each[0].rank))
    return [
        OddRank(rank=life.rank, node=life.identity.node, message=text[:_LONGEST_TEXT])
        for life, text in odd[:_MOST_ODD_RANKS]
    ]


def _stepping(lives: Sequence[Life]) -> Reporting:
    return [(life, life.vitals) for life in lives if life.vitals and life.vitals.step is not None]


def _joined_curve(parts: list[Vitals]) -> list[float]:
    """One rank's loss over all its pods. Each replaces the earlier ones from its first step on."""
    points: list[tuple[int, float]] = []
    for part in (each for each in parts if each.loss_tag == parts[-1].loss_tag):
        values = [value for value in part.curve[-MOST_CURVE_POINTS:] if math.isfinite(value)]
        first = _whole(part.first_step) or 0
        gap = max((_whole(part.step) or 0) - first, 0) / max(len(values) - 1, 1)
        points = [each for each in points if each[0] < first or not values]
        points += ((first + round(gap * index), value) for index, value in enumerate(values))
    return [value for _, value in evenly_spaced(points, MOST_CURVE_POINTS)]


def _suffering(illness: HealthState, judged: Reporting) -> Reporting:
    """A rank that reports only now and then may pause, or seem slow, while the run goes on."""
    found = [each for each in judged if each[1].health == illness]
    if illness == "NonFinite" or not any(vitals.health == "Healthy" for _, vitals in judged):
        return found
    return [each for each in found if each[1].is_regular]


def _evidence(suffering: Reporting, ranks: int) -> str:
    if not suffering:
        return ""
    (life, vitals), others = suffering[0], len(suffering) - 1
    who = f"Rank {life.rank}{f' and {others:,} more' if others else ''}: " if ranks > 1 else ""
    return who + (vitals.health_message[:_LONGEST_TEXT] or f"{vitals.health}.")


def _describe(life: Life) -> tuple[str, str]:
    """The kind of state that a rank is in, and its words. A rank that says nothing has none."""
    if life.stop:
        return "Stopped", f"was {life.stop.cause}"
    vitals = life.vitals
    loss = vitals.metrics.get(vitals.loss_tag) if vitals else None
    if life.has_succeeded and isinstance(loss, str):
        return "NonFinite", f"ended with a loss of {_number(loss)}"
    if life.exit:
        return f"Exit {life.exit.code}", f"exited with {life.exit.code}"
    if not life.has_begun:
        return "Pending", "has not started"
    if life.ended_at is None and vitals and vitals.health in ILLNESSES:
        return vitals.health, f"{vitals.health}: {vitals.health_message}"
    return "Healthy" if life.ended_at is None else "", ""


def _whole(number: float | None) -> int | None:
    return None if number is None else int(max(-_LARGEST, min(number, _LARGEST)))


def _number(value: Number) -> Number:
    return "NaN" if isinstance(value, str) and value not in ("Infinity", "-Infinity") else value
