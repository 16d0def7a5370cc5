"""What a tag's name says of its curve, and so which tags a summary keeps."""

import re
from collections.abc import Mapping
from functools import lru_cache

from runtelemetry.contract.vitals import MOST_METRICS, Number, as_number

EVALUATION = re.compile(r"(?i)(?<![a-z])(?:eval(?:uat[a-z]+)?|val(?:id[a-z]*)?|test(?:ing)?)(?![a-z])")
_OF_THE_LOSS = re.compile(r"(?i)scal|loss.?(?:weight|coef|factor)")
_USUAL_LOSS = re.compile(r"(?i)(?:(?:train(?:ing)?|learning|lm|reduced_train|batch)[/_ ])?loss(?:/train.*)?")


def counts_steps(tag: str) -> bool:
    """Megatron writes each curve a second time, as "lm loss vs samples"."""
    return " vs " not in tag


@lru_cache(1024)
def loss_rank(tag: str) -> int:
    """How surely a tag is the training loss. At 0 it is not."""
    if (
        "loss" not in tag.lower()
        or _OF_THE_LOSS.search(tag)
        or EVALUATION.search(tag)
        or not counts_steps(tag)
    ):
        return 0
    return 3 if _USUAL_LOSS.fullmatch(tag) else 1 if "epoch" in tag or tag.count("train") > 1 else 2


def for_summary(values: Mapping[str, float], loss_tag: str) -> dict[str, Number]:
    """The training loss comes first, and then other losses and an evaluation's values."""
    tags = sorted(
        filter(counts_steps, values),
        key=lambda tag: (tag != loss_tag, not ("loss" in tag.lower() or EVALUATION.search(tag))),
    )
    return {tag: as_number(float(f"{values[tag]:.7g}")) for tag in tags[:MOST_METRICS]}
