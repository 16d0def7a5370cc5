"""Recognises the frames of progress bars. Every digit in the text is 0, and UTF-8 is read as Latin-1."""

import re

from runtelemetry.relay import levels
from runtelemetry.relay.limits import WARNING
from runtelemetry.relay.shapes import ALARM, FRAME, LIKELY_FRAME, Shape, wording

_MAX_DEPTH = 16
_TQDM_TIMES = re.compile(
    r" \[[0:]{5,12}(?:<[0:?]{1,12})?, +[0.?]{1,12}[\w ]{0,24}/\w{1,24}\b"
    r"[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*){0,8}\](?P<blanks> *)(?:\x1b\[A)*"
)
_TQDM_COUNT = re.compile(r"(?<![0.])(0[0.]{0,17}[kMGTP]?)(?:/(0[0.]{0,17}[kMGTP]?|\?)|[A-Za-z ]{0,16})$")
_KERAS = re.compile(
    r" *(0{1,18})/(0{1,18}|Unknown) (?:\xe2\x94\x81| )*(?:\[[=>.]+\] )?(?:- )?"
    r"(?:ETA: [0:]+s?|[0:]+s? +(?:- )?0+[mu]?s/(?:step|epoch|sample|batch))"
    r"(?: - [^ :]+: (?P<value>-?0+(?:\.0+)?(?:e[-+]0+)?|nan|-?inf))*(?P<blanks>[ \x08]*)"
)
_KERAS_VALUE = re.compile(r"-?0+\.0{1,4}(?:e[-+]00)?|nan|-?inf")
# A bar's own format may go on with values, as in " accuracy=0.9" or ", 5 left".
_SUFFIX = re.compile(r",| +(?:[|(\[]|[\w /]{1,32}[=:] *-?0)")

# Any other bar: a run of lines or blocks, and an amount. A table has these too, but no speed or time left.
_BAR = re.compile(
    r"(?:\xe2(?:\x94[\x80\x81]|\x95[\xb8\xba]|\x96[\x88-\x93]) {0,32}){3}|[\[|][#=>][#=>. -]{4}|\[[. -]{10}"
)
_PACE = re.compile(r"(?i)0 ?(?:[a-z]{1,8}/s|s/it)\b|\beta\b|0s?<0|[^0:T-]0:00:00|-:--:--")
_COUNT = re.compile(r"(?<![0./])(0{1,18})/(0{1,18})(?![0./])")
_PERCENT = re.compile(r"(?<![0.])(0{1,3})(?:\.0+)? ?%")
_CONTROL = re.compile(r"[\x00-\x07\x0e-\x1f]")


def known(head: str, text: str, prefix: int) -> Shape | None:
    """A frame of tqdm or Keras. `text` is `head` with its colours blanked."""
    if found := _TQDM_TIMES.search(head):
        counts = _TQDM_COUNT.search(text, max(0, found.start() - 48), found.start())
        label = text[prefix : found.start()]
    elif found := _KERAS.match(text, prefix):
        counts, label = found, "keras"
    else:
        return None
    cues = levels.cues_in(label.encode("latin-1"))
    if cues and (levels.marked_level(label, cues) >= WARNING or levels.names_exception(label)):
        return None
    # A label that tells of trouble is either the bar's own, or a message that the frame ran into.
    if level := levels.worded_level(label, cues):
        return _alarming(text, level)
    frame = Shape(FRAME)
    frame.named = not label.lstrip(" 0").startswith("%")
    frame.depth = min(found[0].count("\x1b[A"), _MAX_DEPTH)
    _set_counts(frame, counts)
    if text[found.end() :].strip(" \r\n\b"):
        _set_rest(frame, text, found)
    return frame


def likely(text: str, line: Shape) -> Shape | None:
    """Text that the next will overwrite, or a bar of any make. `line` is what it is otherwise."""
    overwritten = text[-1] == "\r" and not _CONTROL.search(text)
    bar = _BAR.search(text) if "\xe2" in text or "[" in text or "|" in text else None
    if not (overwritten or (bar and _PACE.search(text))):
        return None
    counts, percent = _COUNT.search(text, bar.end() if bar else 0), _PERCENT.search(text)
    frame = Shape(LIKELY_FRAME)
    frame.line, frame.wording, frame.step = line, wording(text), line.step
    frame.has_bar = bool(percent or bar)
    if bar:
        _set_counts(frame, counts)
    if percent:
        frame.percent = slice(*percent.span(1))
        if overwritten:  # What follows the amount may be a file's name, so only the number of words counts.
            frame.wording = wording(text[: percent.start()]) + " *" * wording(text[percent.end() :]).count(
                " "
            )
    return frame


def _alarming(text: str, level: int) -> Shape:
    frame = Shape(LIKELY_FRAME)
    frame.line, frame.wording = Shape(ALARM, level), wording(text)
    return frame


def _set_counts(frame: Shape, counts: re.Match[str] | None) -> None:
    if counts and counts[1].isdecimal():
        frame.step = slice(*counts.span(1))
    if counts and counts[2]:
        frame.total = slice(*counts.span(1)), slice(*counts.span(2))


def _set_rest(frame: Shape, text: str, found: re.Match[str]) -> None:
    frame.end = found.end()
    frame.rest = frame.end if frame.depth else found.start("blanks")
    rest = text[frame.rest :]
    value = found.groupdict().get("value")
    if value and not (_KERAS_VALUE.fullmatch(value) and (rest[0].isalpha() or rest[0] in "[({")):
        frame.rest = found.start("value")  # The value's last digits may be the first of a rank or a date.
    if text[-1] != "\n" and _SUFFIX.match(rest) and not levels.worded_level(rest):
        frame.suffix = wording(rest)
