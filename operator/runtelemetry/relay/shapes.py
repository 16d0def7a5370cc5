"""What kind of line a piece is.

A flood repeats a few shapes with other numbers in them. So a piece is judged by its shape, the piece with
every digit turned to 0, and the answer is remembered. Since a shape is as long as its piece, the answer can
say where in any such piece the step stands.
"""

import re

from runtelemetry.relay import levels
from runtelemetry.relay.limits import TRACEBACK, UNMARKED, WARNING

TEXT, INDENTED, BLANK, STEP, FRAME, ALARM = range(6)

TO_SHAPE = bytes.maketrans(b"123456789", b"000000000")
JUDGED_BYTES = 2048  # of each piece
_REMEMBERED_BYTES = 3 * 1024 * 1024
_ENTRY_BYTES = 500
_SEEN_ONCE = 4096

COLOURS = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_CURSOR_UP = "\x1b[A"
_MAX_DEPTH = 16
# torchrun and Ray put these before each line of a worker.
_RANK = re.compile(
    r"(?:\[(?:rank|default)0+\]: ?|(?:\x1b\[0+m){0,2}\([\w.]* ?pid=0+[^)]{0,80}\)(?:\x1b\[0m)? ){1,2}"
)
_TRACEBACK_GOES_ON = (
    'File "',
    "During handling of the above",
    "The above exception was",
    "KeyboardInterrupt",
)
# Megatron counts "nan iterations" on every healthy line, and leaves out a loss that is not finite.
_NON_FINITE = re.compile(r"""(?<!number of)[:= "'+-](?:nan|inf)\b""")
_NAN_COUNT = re.compile(r"number of nan iterations: *(0{1,18})")

COMPOSER = b"composer"
_STEP = "(?P<step>0{1,18})"
# The series, a text that rules most lines out quickly, and the pattern.
_STEP_LINES = tuple(
    (series, hint, re.compile(pattern))
    for series, hint, pattern in (
        (b"maxtext", "step: ", rf"completed step: {_STEP},"),
        (b"torchtitan", "loss:", rf"step:(?<!validate step:)(?<!\wstep:) +{_STEP} +loss:"),
        (b"megatron", "|", rf"iteration +{_STEP}/ *0+ \|"),
        (COMPOSER, "]:", rf"\[(?:batch|sample|token)={_STEP}(?:/0+)?\]:"),
        (b"ray", "Report", rf"Reporting training result {_STEP}:"),
        (b"hugging face", "{", r"\{'loss': "),
    )
)

_TQDM_TIMES = re.compile(
    r" \[[0:]{5,12}(?:<[0:?]{1,12})?, +[0.?]{1,12}[\w ]{0,24}/\w{1,24}\b"
    r"[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*){0,8}\] *(?:\x1b\[A)*"
)
_TQDM_COUNT = re.compile(r"(?<![0.])(0[0.]{0,17}[kMGTP]?)(?:/(0[0.]{0,17}[kMGTP]?|\?)|[A-Za-z ]{0,16})$")
_KERAS = re.compile(
    r" *(0{1,18})/(0{1,18}|Unknown) (?:\xe2\x94\x81| )*(?:\[[=>.]+\] )?(?:- )?"
    r"(?:ETA: [0:]+s?|[0:]+s? +(?:- )?0+[mu]?s/\w+)(?: - [^ :]+: (?:[-+0.e]+|nan|inf))*[ \x08]*"
)
_HAND_MADE_FRAME = re.compile(r"[^\x00-\x07\x0e-\x1f]*\r")


class Shape:
    """What holds for every piece of one shape. Slices are positions in the piece."""

    __slots__ = (
        "depth", "end", "indented", "kind", "level", "named", "nan_count", "non_finite", "rank", "series",
        "step", "total",
    )  # fmt: skip

    def __init__(self, kind: int, level: int = UNMARKED, indented: bool = False) -> None:
        self.kind = kind
        self.level = level
        self.indented = indented
        self.non_finite = 0  # how many values are nan or inf
        self.series = b""
        self.rank = 0  # the length of a launcher's prefix
        self.step: slice | None = None
        self.nan_count: slice | None = None
        # Frames only.
        self.total: tuple[slice, slice] | None = None  # of "120/300", both sides
        self.named = True  # as in "Epoch 0:"
        self.depth = 0  # of a bar nested in another
        self.end = 0  # where other output begins that was printed straight after the frame


_TEXTS = [Shape(TEXT, level) for level in range(WARNING)]


class Shapes(dict[bytes, Shape]):
    """Remembers `judge`, in bounded memory."""

    def __init__(self) -> None:
        self._bytes = 0
        self._seen_once: set[int] = set()

    def __missing__(self, shape: bytes) -> Shape:
        judged = judge(shape)
        # Text that never repeats must not crowd out the shapes that do.
        if hash(shape) not in self._seen_once:
            if len(self._seen_once) >= _SEEN_ONCE:
                self._seen_once.clear()
            self._seen_once.add(hash(shape))
            return judged
        self._bytes += len(shape) + _ENTRY_BYTES
        if self._bytes > _REMEMBERED_BYTES:
            self._bytes = 0
            self.clear()
        self[shape] = judged
        return judged


def judge(shape: bytes) -> Shape:
    # Latin-1 keeps every position, and Python searches text faster than bytes.
    head = shape[:JUDGED_BYTES].decode("latin-1")
    text = COLOURS.sub(_as_spaces, head) if "\x1b" in head else head
    if not text.strip(" \r\n\b") and len(shape) == len(head):
        return Shape(BLANK)
    rank = found.end() if head[0] in "[(\x1b" and (found := _RANK.match(head)) else 0
    judged = ("/" in text and _bar(head, text, rank)) or _line(text, rank, head.startswith((" ", "\t"), rank))
    overwritten = text[-1] == "\r" and judged.kind in (TEXT, INDENTED, STEP)
    if overwritten and "0" in text and _HAND_MADE_FRAME.fullmatch(text):
        step = judged.step
        judged = Shape(FRAME)
        judged.step = step
    if judged.kind in (INDENTED, STEP, FRAME):
        judged.rank = rank
        judged.non_finite = count_non_finite(text)
    return judged


def count_non_finite(text: str) -> int:
    lower = text.lower()
    return len(_NON_FINITE.findall(lower)) if "nan" in lower or "inf" in lower else 0


def _as_spaces(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _line(text: str, rank: int, indented: bool) -> Shape:
    body = text[rank:]
    if "Traceback (most recent call last)" in body or "Fatal Python error" in body:
        return Shape(ALARM, TRACEBACK)
    if body.lstrip(" |").startswith(_TRACEBACK_GOES_ON):
        return Shape(ALARM, TRACEBACK, indented=True)
    lower = body.lower()
    level = levels.marked_level(body, lower)
    if level < WARNING:
        for series, hint, pattern in _STEP_LINES:
            if hint in text and (found := pattern.search(text)):
                return _step_line(found, series, level)
        level = level or levels.worded_level(lower)
        if indented:
            return Shape(INDENTED, level, indented=True)
    return Shape(ALARM, level, indented) if level >= WARNING else _TEXTS[level]


def _step_line(found: re.Match[str], series: bytes, level: int) -> Shape:
    line = Shape(STEP, level)
    line.series = series
    if found.lastgroup:
        line.step = slice(*found.span("step"))
    if nan_count := _NAN_COUNT.search(found.string):
        line.nan_count = slice(*nan_count.span(1))
    return line


def _bar(head: str, text: str, rank: int) -> Shape | None:
    """`text` is `head` with its colours blanked."""
    if found := _TQDM_TIMES.search(head):
        counts = _TQDM_COUNT.search(text, max(0, found.start() - 48), found.start())
        label = text[rank : found.start()]
    elif found := _KERAS.match(text, rank):
        counts, label = found, "keras"
    else:
        return None
    bar = Shape(FRAME)
    bar.named = not label.lstrip(" 0").startswith("%")
    bar.depth = min(found[0].count(_CURSOR_UP), _MAX_DEPTH)
    if counts and counts[1].isdecimal():
        bar.step = slice(*counts.span(1))
    if counts and counts[2]:
        bar.total = slice(*counts.span(1)), slice(*counts.span(2))
    rest = text[found.end() :]
    if rest.strip() and not text.endswith("\r"):
        bar.end, rest = found.end(), ""
    return None if levels.marked_level(label + rest, (label + rest).lower()) >= WARNING else bar
