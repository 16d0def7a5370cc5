"""Recognises the lines that frameworks print at each step. Every digit in the text is 0; see `shapes`."""

import re

from runtelemetry.relay import levels
from runtelemetry.relay.formats import COMPOSER, FORMATS
from runtelemetry.relay.shapes import STEP, Shape, wording

_STEP_LINES = tuple((each, each.hint, re.compile(each.pattern)) for each in FORMATS if each.thinned)
_HINTS = tuple(dict.fromkeys(hint for _, hint, _ in _STEP_LINES))
# An evaluation's lines are rare, and `return {'loss': 0.0}` is a line of source in a traceback.
_NO_STEP_LABEL = re.compile(r"(?i)\b(?:eval(?:uat\w+)?|val(?:id\w*)?|test(?:ing)?|return)\W{1,4}$|[=(] ?$")
_NAN_COUNT = re.compile(r"number of nan iterations: *(0{1,18})")
_METRIC = re.compile(
    r"""[\w/.-]+["']?[:=] *["']?(?:-?0[0.e+-]*|nan|inf)(?=["',|}]|\s*$|\s+\S+[:=]|\s+[|-])"""
)


def may_be_one(text: str) -> bool:
    for hint in _HINTS:  # noqa: SIM110 - A generator would take twice as long.
        if hint in text:
            return True
    return False


def known(text: str, prefix: int, level: int, cues: frozenset[str]) -> Shape | None:
    for row, hint, pattern in _STEP_LINES:
        if hint in text and (found := pattern.search(text)):
            label = text[prefix : found.start()]
            if _NO_STEP_LABEL.search(label, len(label) - 16) or _tells_of_trouble(text, cues):
                return None
            line = step_line(row.name, label, prefix, level)
            line.is_record = row is COMPOSER
            if found.lastgroup:
                line.step = slice(*found.span("step"))
            if nan_count := _NAN_COUNT.search(text):
                line.nan_count = slice(*nan_count.span(1))
            return line
    return None


def step_line(framework: str, label: str, prefix: int, level: int) -> Shape:
    """Lines with other words before the step, such as "teacher" and "student", are other series."""
    line = Shape(STEP, level)
    line.series = f"{framework}{wording(label)}".encode()
    line.prefix = prefix
    return line


def _tells_of_trouble(text: str, cues: frozenset[str]) -> bool:
    """A metric may be called "failed", but any other such word keeps a line from being thinned."""
    return bool(levels.worded_level(text, cues) and levels.worded_level(_METRIC.sub("", text), cues))
