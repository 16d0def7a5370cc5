"""The lines that frameworks print at each step. The relay thins them, and the agent makes curves of them.

A new framework is one row. Its pattern must match any digits as `\\d`, since the relay sees them all as 0.
"""

import re

_STEP = r"(?P<step>\d{1,18})"
_TOTAL = r"(?P<total>\d{1,18})"


class Format:
    def __init__(self, name: str, hint: str, pattern: str, separator: str = "", thinned: bool = True) -> None:
        self.name = name
        self.hint = hint  # This text rules most lines out quickly.
        self.pattern = pattern
        self.separator = separator  # It parts the fields of a line whose names may hold blanks.
        self.thinned = thinned  # The relay hides only what it is sure of, and never an evaluation.


COMPOSER = Format("composer", "]:", rf"\[(?P<unit>batch|sample|token)={_STEP}(?:/{_TOTAL})?\]:")
HUGGING_FACE = Format("hugging face", "{", r"\{'loss': '?(?:-?\d[\d.e+-]*|nan|-?inf)'?[,}]")
PLAIN = Format(
    "plain",
    "",
    rf"""(?i)(?<![\w/.-])(?<!\bper )(?:global[_ ]?step|step|iter(?:ation)?)["']?(?: ?[=:] *| +)\[? *"""
    rf"(?P<step>\d{{1,3}}(?:,\d{{3}}){{1,5}}(?!\d)|\d{{1,18}})(?: ?/ *{_TOTAL})?(?!\.?\w)"
    r"(?! (?:[mu]?s|secs?|seconds)(?![\w/=:]))",
    thinned=False,
)
# The first row that matches counts.
FORMATS = (
    Format("maxtext", "step", rf"completed step: {_STEP},"),
    Format("maxtext", "step", rf"(?<=eval after )train step {_STEP},", thinned=False),
    Format("torchtitan", "step", rf"step:(?<!\wstep:) +{_STEP} +loss:"),
    Format("nemo", "|", rf"Training epoch \d+, iteration \d+/\d+ \|.{{0,200}}? global_step: {_STEP} \|"),
    Format("megatron", "|", rf"iteration +{_STEP}/ *{_TOTAL} \|", separator=r"\|"),
    Format("megatron", "|", rf"(?<=loss at )iteration {_STEP} \|", separator=r"\|", thinned=False),
    COMPOSER,
    Format("ray", "Report", rf"Reporting training result {_STEP}:"),
    HUGGING_FACE,
    Format("deepspeed", "step", rf"step={_STEP}, (?=skipped=|RunningAvgSamplesPerSec=)"),
    Format("deepspeed", "step", rf"steps: {_STEP} (?=loss: )", separator=r"(?<=\d) |(?<=nan) |(?<=inf) "),
    Format("nanogpt", "iter ", rf"iter {_STEP}: (?=loss \S+, time )", separator=","),
    Format("nanogpt", "step", rf"step {_STEP}: (?=train loss )", separator=",", thinned=False),
    Format("verl", "step", rf"step:{_STEP} - (?=\S+:)", separator=" - "),
    PLAIN,
)

# A prefix that is not listed here costs only the telling apart of ranks. Stacks are found behind any.
RANK_PREFIX = re.compile(
    r"""(?: \[[A-Za-z_-]*\ ?\d+(?:,\d+)?\] (?:<std(?:out|err)>)? :?\ ?      # torchrun, mpirun, Horovod
        | (?:\x1b\[\d+m){0,2} \([\w.]*\ ?pid=\d+[^)]{0,80}\) (?:\x1b\[0m)?\   # Ray
        | \ {0,5} (?:[A-Za-z][\w.-]{0,62})? \d+ (?:\.[\w.-]{1,62})? :\       # srun, pdsh
    ){1,2}""",
    re.VERBOSE,
)
