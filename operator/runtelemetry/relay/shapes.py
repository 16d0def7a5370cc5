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
_REMEMBERED_BYTES = 1536 * 1024
_ENTRY_BYTES = 300

COLOURS = re.compile(rb"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_CURSOR_UP = b"\x1b[A"
_MAX_DEPTH = 16
# torchrun and Ray put these before each line of a worker.
_RANK = re.compile(rb"(?:\[(?:rank|default)0+\]: ?|\(\w+ pid=0+[^)]{0,80}\) )+")
_TRACEBACK = re.compile(
    rb'[ |+]*(?:File "[^"]*", line 0|During handling of the above|The above exception was the direct'
    rb"|KeyboardInterrupt)"
)
_TRACEBACK_HEADER = b"Traceback (most recent call last)"
_NON_FINITE = re.compile(rb"""(?<!number of)[:= "'+-](?:nan|inf)\b""")
# Megatron prints this on every healthy line, and leaves out a loss that is not finite.
_NAN_COUNT = re.compile(rb"number of nan iterations: *(0{1,18})")

_STEP = rb"(?P<step>0{1,18})"
COMPOSER = b"composer"
_STEP_AT_START = (
    (COMPOSER, re.compile(rb"(?:\[epoch=0+\])?\[(?:batch|sample|token)=" + _STEP + rb"(?:/0+)?\]:")),
    (b"hugging face", re.compile(rb"\{'loss': ")),
)
_STEP_ANYWHERE = (
    (b"maxtext", re.compile(rb"completed step: " + _STEP + rb",")),
    (b"torchtitan", re.compile(rb"step:(?<!validate step:)(?<!\wstep:) +" + _STEP + rb" +loss:")),
    (b"megatron", re.compile(rb"iteration +" + _STEP + rb"/ *0+ \|")),
    (b"ray", re.compile(rb"Reporting training result " + _STEP + rb":")),
)

_TQDM_TIMES = re.compile(
    rb" \[[0:]{5,12}(?:<[0:?]{1,12})?, +[0.?]{1,12} ?[\w ]{0,24}/\w{1,24}"
    rb"[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*\] *(?:\x1b\[A)*"
)
_TQDM_COUNT = re.compile(rb"(?<![0.])(0[0.]{0,17}[kMGTP]?)(?:/(0[0.]{0,17}[kMGTP]?|\?)|[A-Za-z ]{0,16})$")
_KERAS = re.compile(
    rb" *(0{1,18})/(0{1,18}|Unknown) +(?:(?:\xe2\x94\x81)+ *){0,2}(?:\[[=>.]+\] )?(?:- )?"
    rb"(?:ETA: [0:]+s?|[0:]+s? +(?:- )?0+[mu]?s/\w+)(?: - [^ :]+: (?:[-+0.e]+|nan|inf))*[ \x08]*"
)
_HAND_MADE_FRAME = re.compile(rb"[^\x00-\x07\x0e-\x1f]*\r")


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

    _bytes = 0

    def __missing__(self, shape: bytes) -> Shape:
        self._bytes += len(shape) + _ENTRY_BYTES
        if self._bytes > _REMEMBERED_BYTES:
            self._bytes = 0
            self.clear()
        judged = self[shape] = judge(shape)
        return judged


def judge(shape: bytes) -> Shape:
    head = shape[:JUDGED_BYTES]
    text = COLOURS.sub(_as_spaces, head) if 0x1B in head else head
    if len(shape) == len(head) and not text.strip(b" \r\n\x08"):
        return Shape(BLANK)
    rank = found.end() if (found := _RANK.match(text)) else 0
    judged = _bar(head, text, rank) or _line(text, rank, head[rank : rank + 1] in (b" ", b"\t"))
    if judged.kind in (TEXT, INDENTED, STEP) and 0x30 in text and _HAND_MADE_FRAME.fullmatch(text):
        step = judged.step
        judged = Shape(FRAME)
        judged.step = step
    if judged.kind in (INDENTED, STEP, FRAME):
        judged.rank = rank
        judged.non_finite = count_non_finite(text)
    return judged


def count_non_finite(line: bytes) -> int:
    lower = line[:JUDGED_BYTES].lower()
    return len(_NON_FINITE.findall(lower)) if lower.find(b"nan") >= 0 or lower.find(b"inf") >= 0 else 0


def _as_spaces(found: re.Match[bytes]) -> bytes:
    return b" " * len(found[0])


def _line(text: bytes, rank: int, indented: bool) -> Shape:
    body = text[rank:]
    if body.find(_TRACEBACK_HEADER) >= 0 or body.startswith(b"Fatal Python error"):
        return Shape(ALARM, TRACEBACK)
    if _TRACEBACK.match(body):
        return Shape(ALARM, TRACEBACK, indented=True)
    level = levels.marked_level(body)
    if level < WARNING:
        if step_line := _step_line(text, rank, level):
            return step_line
        if indented:
            return Shape(INDENTED, level or levels.worded_level(body), indented=True)
        level = level or levels.worded_level(body)
    return Shape(ALARM, level, indented) if level >= WARNING else _TEXTS[level]


def _step_line(text: bytes, rank: int, level: int) -> Shape | None:
    for series, pattern in _STEP_AT_START:
        if found := pattern.match(text, rank):
            return _step_at(found, series, level)
    for series, pattern in _STEP_ANYWHERE:
        if found := pattern.search(text):
            return _step_at(found, series, level)
    return None


def _step_at(found: re.Match[bytes], series: bytes, level: int) -> Shape:
    line = Shape(STEP, level)
    line.series = series
    if found.lastgroup:
        line.step = slice(*found.span("step"))
    if nan_count := _NAN_COUNT.search(found.string):
        line.nan_count = slice(*nan_count.span(1))
    return line


def _bar(head: bytes, text: bytes, rank: int) -> Shape | None:
    """`text` is `head` with its colours blanked."""
    if found := _TQDM_TIMES.search(head):
        counts = _TQDM_COUNT.search(text, max(0, found.start() - 48), found.start())
        label = text[rank : found.start()]
    elif found := _KERAS.match(text, rank):
        counts, label = found, b"keras"
    else:
        return None
    bar = Shape(FRAME)
    bar.named = not label.lstrip(b" 0").startswith(b"%")
    bar.depth = min(found[0].count(_CURSOR_UP), _MAX_DEPTH)
    if counts and counts[1].isdigit():
        bar.step = slice(*counts.span(1))
    if counts and counts[2]:
        bar.total = slice(*counts.span(1)), slice(*counts.span(2))
    rest = text[found.end() :]
    if rest.strip() and not text.endswith(b"\r"):
        bar.end = found.end()
    elif levels.marked_level(label + rest) >= WARNING:
        return None
    return bar
