"""What a stretch of the console or of an event file tells, and how names and values are read from text."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Values = dict[str, float]
Pause = Literal["began", "ended"]

# A time, a version, a fraction, an id and an amount such as 1.2k are not numbers.
_VALUE = (
    r"""(?:np\.\w+\(|tensor\(|Array\(|[\["'])?"""
    r"(?P<value>[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)))"
    r"(?P<unit>m?s|[KMGT]i?B)?(?!\w|[.:/-]\d)"
)
_FIRST_WORDS = "(?i:train(?:ing)?|val(?:id(?:ation)?)?|eval|test|grad|learning|avg)"
_DEVICE = r"(?:cuda|xla|mps|[nxh]pu):\d"
_FIELD = re.compile(
    rf"""(?<![\w/@.:-])(?!{_DEVICE})(?P<name>(?:{_FIRST_WORDS}\ )?[A-Za-z_][\w/@.-]{{0,99}})
    (?P<sign>["']?\ ?[=:]\ *|(?:(?<=[Ll]oss)|(?<=\blr)|(?<=acc)|(?<=accuracy)|(?<=norm))\ +){_VALUE}""",
    re.VERBOSE,
)
_PHRASE = re.compile(rf"\s*(?P<name>[A-Za-z_][^:=]{{0,99}}?)(?: ?[=:] *| ){_VALUE}[%)\s]*")
_QUOTED = re.compile(rf"'(?P<name>[^']{{1,100}})': {_VALUE}")
_COUNTER = re.compile(
    r"(?i)(?:\w+ )?(?:(?:global[_ ]?|micro_)?steps?|iter(?:ation)?|epoch)"
    r"|(?:local_)?rank|pid|v_num|.*\.(?:py|cc|cpp)"
)


class Sample(NamedTuple):
    step: int | None  # Without one, the values make no point.
    values: Values


@dataclass
class News:
    samples: list[Sample] = field(default_factory=list)
    stepped: bool = False  # The training has made a step, though its number may be unknown.
    step: int | None = None
    total: int | None = None
    busy: bool = False  # Something else has advanced, such as an evaluation's bar.
    begins_again: bool = False  # All that came before was not the training.
    pause: Pause | None = None  # What has been said of a pause since the last step.

    def advance(self, step: int | None, total: int | None = None) -> None:
        self.stepped, self.pause = True, None
        if step is not None:
            self.step, self.total = step, total or self.total


def fields(text: str, start: int = 0) -> Values:
    found: Values = {}
    for each in find_fields(text, start):
        found.setdefault(each["name"], number(each["value"]))
    return found


def find_fields(text: str, start: int = 0) -> list[re.Match[str]]:
    """Each `name=value` and `name: value`. A logger's `function:45` before `start` is neither.

    Nor is the `node:80` of `host=node:80`.
    """
    return [
        each
        for each in _FIELD.finditer(text)
        if each["sign"] != ":"
        or (each.start() >= start and not text.endswith(("=", "='", '="'), 0, each.start()))
    ]


def phrases(text: str, separator: str) -> Values:
    """The same, where a name may be several words."""
    found = map(_PHRASE.fullmatch, re.split(separator, text))
    return {each["name"]: number(each["value"]) for each in found if each}


def quoted(text: str) -> Values:
    """The numbers in a dict as Python prints it."""
    return {each["name"]: number(each["value"]) for each in _QUOTED.finditer(text)}


def named(groups: dict[str, str | None]) -> Values:
    found: Values = {}
    for name, text in groups.items():
        with suppress(ValueError):
            found[name] = number(text or "")
    return found


def is_counter(name: str) -> bool:
    return _COUNTER.fullmatch(name) is not None


def number(text: str) -> float:
    return float(text.replace(",", ""))
