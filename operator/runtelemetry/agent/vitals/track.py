"""What one source, the console or the event files, has shown of the training's values."""

import math
import re
from functools import lru_cache

import msgspec

from runtelemetry.agent.vitals.samples import Sample, Values
from runtelemetry.contract.vitals import MOST_CURVE_POINTS, evenly_spaced
from runtelemetry.runs.tags import loss_rank

STANDING_SECONDS = 10
_MISSING_LOSSES = 3
_OVERFLOWS = 25  # Loss scaling overflows up to some 16 times in a row while it looks for its scale.
_MOST_TAGS, _LONGEST_TAG = 256, 100
_KEPT_POINTS = 4 * MOST_CURVE_POINTS
_GRADIENT_NORM = re.compile(r"(?i)grad(?:ient)?[_ -]?norm$")


@lru_cache(1024)
def _is_gradient_norm(tag: str) -> bool:
    return _GRADIENT_NORM.search(tag) is not None


class Track(msgspec.Struct):
    values: Values = {}
    loss_tag: str = ""
    step: int | None = None
    curve: list[tuple[int, float]] = []
    bad_losses: int = 0  # These three count samples in a row.
    missing_losses: int = 0
    bad_norms: int = 0
    bad_since: float = 0
    evidence: str = ""

    def add(self, sample: Sample, now: float) -> None:
        norm = None
        for tag, value in sample.values.items():
            if tag not in self.values:
                if len(tag) > _LONGEST_TAG or (len(self.values) >= _MOST_TAGS and not loss_rank(tag)):
                    continue
                if loss_rank(tag) > loss_rank(self.loss_tag):
                    self.loss_tag, self.curve = tag, []
                elif len(self.values) >= _MOST_TAGS:
                    continue
            self.values[tag] = value
            norm = value if _is_gradient_norm(tag) else norm
        loss = sample.values.get(self.loss_tag)
        if loss is not None and sample.step is not None and math.isfinite(loss):
            self._draw(sample.step, loss)
        self._check(sample, loss, norm, now)

    def non_finite(self, now: float) -> str:
        """The evidence, if the loss is not a number."""
        stands = self.bad_losses and now - self.bad_since >= STANDING_SECONDS
        often = self.bad_losses > 1 or self.missing_losses >= _MISSING_LOSSES or self.bad_norms >= _OVERFLOWS
        return self.evidence if stands or often else ""

    def forgive(self) -> None:
        self.bad_losses = self.missing_losses = self.bad_norms = 0

    def even_curve(self) -> tuple[float, ...]:
        return tuple(float(f"{value:.4g}") for _, value in evenly_spaced(self.curve, MOST_CURVE_POINTS))

    def _check(self, sample: Sample, loss: float | None, norm: float | None, now: float) -> None:
        overflowed = norm is not None and not math.isfinite(norm)
        if norm is not None:
            self.bad_norms = self.bad_norms + 1 if overflowed else 0
        at = "" if sample.step is None else f" at step {sample.step}"
        if loss is not None and not math.isfinite(loss):
            evidence = f"{self.loss_tag} is {loss}{at}"
        elif loss == 0 and overflowed:  # Hugging Face puts a mean of nothing in its place.
            evidence = f"{self.loss_tag} is 0 and the gradient norm is {norm}{at}, which hides a NaN"
        elif loss is None and sample.values.get("number of nan iterations"):  # Megatron leaves it out.
            evidence = f"The loss is missing{at}, and the trainer counts NaN iterations"
        else:
            if loss is not None:
                self.bad_losses = self.missing_losses = 0
            if overflowed and not self.bad_losses:
                self.evidence = f"The gradient norm is {norm}{at}, {self.bad_norms} times in a row"
                was_skipped = sample.values.get("number of skipped iterations")
                self.missing_losses += bool(loss is None and self.loss_tag and not was_skipped)
            return
        if not self.bad_losses:
            self.bad_since, self.evidence = now, evidence
        self.bad_losses += 1

    def _draw(self, step: int, loss: float) -> None:
        while self.curve and self.curve[-1][0] >= step:  # The run has resumed from an earlier step.
            self.curve.pop()
        self.curve.append((step, loss))
        if len(self.curve) > 2 * _KEPT_POINTS:
            self.curve = list(dict.fromkeys(evenly_spaced(self.curve, _KEPT_POINTS)))
