"""A line for each run."""

import math
import time
from collections.abc import Iterator, Sequence

from runtelemetry.api.base import suggest
from runtelemetry.api.status import Summary
from runtelemetry.contract.vitals import MOST_METRICS, Number
from runtelemetry.runs import training


def value_of(run: Summary, tag: str) -> Number | None:
    """Frameworks put a folder before a tag, so `loss` also finds `train/loss`."""
    if tag in run.metrics:
        return run.metrics[tag]
    alike = [name for name in run.metrics if name.endswith(f"/{tag}")]
    if run.loss_tag in alike or (tag == "loss" and not alike):
        return run.metrics.get(run.loss_tag)
    return run.metrics[alike[0]] if len(alike) == 1 else None


def sorted_by(runs: Sequence[Summary], tag: str, descending: bool) -> list[Summary]:
    """A run with no finite value is never the best."""

    def key(run: Summary) -> tuple[bool, float]:
        value = value_of(run, tag)
        is_finite = isinstance(value, int | float) and math.isfinite(value)
        return not is_finite, float(value or 0) * (-1 if descending else 1) if is_finite else 0

    return sorted(runs, key=key)


def missing_tags(runs: Sequence[Summary], tags: Sequence[str]) -> Iterator[str]:
    known = sorted({tag for run in runs for tag in run.metrics})
    for tag in tags if runs else ():
        if all(value_of(run, tag) is None for run in runs):
            hint = suggest(tag, known[:40]) if known else "they have none"
            yield f"no run has {tag!r} among its {MOST_METRICS} latest values; {hint} (`export` has all)"


def rows(runs: Sequence[Summary], tags: Sequence[str], with_namespace: bool) -> list[list[str]]:
    with_namespace |= len({run.namespace for run in runs}) > 1
    shown = [tag for tag in tags if any(value_of(run, tag) != run.metrics.get(run.loss_tag) for run in runs)]
    table = [
        [
            *["NAMESPACE"] * with_namespace,
            "RUN",
            "STATE",
            "HEALTH",
            "STEP",
            "LOSS",
            *shown,
            "ETA",
            "DELIVERY",
            "AGE",
        ]
    ]
    for run in runs:
        columns, values = training.columns(run), (value_of(run, tag) for tag in shown)
        table.append(
            [
                *[run.namespace] * with_namespace,
                run.title,
                run.state,
                *(columns[name] for name in ("health", "step", "loss")),
                *("-" if value is None else training.number_text(value) for value in values),
                columns["eta"],
                run.delivery,
                training.duration_text(time.time() - run.started_at.timestamp()),
            ]
        )
    return table
