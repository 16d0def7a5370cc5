"""Reads the values of a line that a user's own loop prints, whose words and units may be any."""

import re
from collections import Counter

from runtelemetry.agent.vitals import samples
from runtelemetry.agent.vitals.samples import Values
from runtelemetry.runs.tags import EVALUATION

_SCALES = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    **dict.fromkeys(("min", "mins", "minutes"), 60),
    **dict.fromkeys(("h", "hours"), 3600),
    **{f"{size}B": 1000**power for power, size in enumerate("KMGT", 1)},
    **{f"{size}iB": 1024**power for power, size in enumerate("KMGT", 1)},
    "kB": 1000,
}
# A word with a value of its own is the next name, and no unit.
_UNIT = re.compile(r" (\w+)\b(?!(?:/\w+)?(?: ?[=:]| \d))")
# These turn into other units as they grow: 900 K into 1.2 M, and s/it into it/s.
_UNSTEADY = re.compile(r" [kKM](?![\w=:]| ?[=:]| loss)|(?:(?<=\ds)| s)/it\b")
_OWNER = re.compile(r"""(?<![\w=/.-])([A-Za-z]\w{0,23})["':{\] ]{1,5}$""")
_PLAYER = re.compile(r"[GD]|(?i:gen(?:erator)?|disc(?:riminator)?|actor|critic|teacher|student|best)")
_SCORE = re.compile(r"(?i)acc(?:uracy)?(?:@?\d)?|top\d|ppl|perplexity|f1|auc|m?iou|precision|recall")
_SPLIT = r"""\b(?:split|phase|mode|stage|set)["']?[=:] ?["']?"""
_HEADING = re.compile(
    rf"""(?i)(?:(?P<tag>{_SPLIT}|[\[(](?=\w+[\])]))|(?<![\w/.=-])(?<![=:]["'])(?<!: ["']))"""
    rf"""{EVALUATION.pattern.removeprefix("(?i)")}"""
    r"""(?![\w/=-]|\.\w|(?: \w+)?["']?[=:] ?(?:none|null|false|n/a|-))"""
)


def read(text: str, step: re.Match[str]) -> tuple[Values, Values]:
    """The values before a heading such as `[val]`, and those that it gives to an evaluation."""
    found = [each for each in samples.find_fields(text, step.start()) if not samples.is_counter(each["name"])]
    for heading in _HEADING.finditer(text, step.end()):
        if any(each.start() < heading.end() <= each.end() for each in found):
            continue  # It is a part of a name, as in `val loss`.
        before = [each for each in found if each.start() < heading.start()]
        if len(before) < len(found):
            return _values(text, before), _values(text, found[len(before) :])
        if heading["tag"]:
            return {}, _values(text, found)
    return _values(text, found), {}


def _values(text: str, found: list[re.Match[str]]) -> Values:
    """A name that comes twice takes the word before it. If that does not tell them apart, both go."""
    uses = Counter(each["name"] for each in found)
    values: dict[str, list[float]] = {}
    end, split = 0, ""
    for each in found:
        name = each["name"]
        owner = _OWNER.search(text, max(end, each.start() - 30), each.start())
        if " " in name:
            split = name.partition(" ")[0]
        if _SCORE.fullmatch(name) and EVALUATION.search(split):  # As in `val loss: 2 acc: 0.5`.
            name = f"{split} {name}"
        elif owner and (uses[name] > 1 or _PLAYER.fullmatch(owner[1])):
            name = f"{owner[1]} {name}"
        end = each.end()
        if "loss" in name.lower():
            values.setdefault(name, []).append(samples.number(each["value"]))
        elif not _UNSTEADY.match(text, end):
            unit = each["unit"] or (spaced[1] if (spaced := _UNIT.match(text, end)) else "")
            values.setdefault(name, []).append(samples.number(each["value"]) * _SCALES.get(unit, 1))
    return {name: first for name, (first, *others) in values.items() if all(first == each for each in others)}
