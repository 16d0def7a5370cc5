"""Works out what kind of piece a shape stands for. No line that tells of trouble is a step line."""

import re

from runtelemetry.relay import frames, levels, stacks, step_lines
from runtelemetry.relay.formats import RANK_PREFIX
from runtelemetry.relay.limits import UNMARKED, WARNING
from runtelemetry.relay.shapes import (
    ALARM,
    BLANK,
    INDENTED,
    JUDGED_BYTES,
    REDRAW,
    TEXT,
    Shape,
    blank_colours,
    count_non_finite,
)

_REMEMBERED_BYTES = 3 * 1024 * 1024
_ENTRY_BYTES = 600
_SEEN_ONCE = 4096

_CUES = levels.CUES | stacks.CUES
_CURSOR_UP = re.compile(r"(?:\x1b\[0*[GJK])*(?:\x1b\[0*[AF](?:\x1b\[0*[GJK])*)+")
_BOX_SIDE = "│ ".encode().decode("latin-1")  # Rich draws a traceback in a box.
_TEXTS = [Shape(TEXT, level) for level in range(WARNING)]


class Shapes(dict[bytes, Shape]):
    """Remembers `judge`, in bounded memory."""

    def __init__(self) -> None:
        self._bytes = 0
        self._seen_once: set[int] = set()

    def __missing__(self, shape: bytes) -> Shape:
        judged = judge(shape)
        # Text that never repeats must not crowd out the shapes that do.
        seen_once, key = self._seen_once, hash(shape)
        if key not in seen_once:
            if len(seen_once) >= _SEEN_ONCE:
                seen_once.clear()
            seen_once.add(key)
            return judged
        self._bytes += len(shape) + _ENTRY_BYTES + len(judged.wording) + len(judged.series)
        if self._bytes > _REMEMBERED_BYTES:
            self._bytes = 0
            self.clear()
        judged = self[shape] = Shape(TEXT, judged.level) if judged in _TEXTS else judged
        judged.remembered = True
        return judged


def judge(shape: bytes) -> Shape:
    # Latin-1 keeps every position, and Python searches text faster than bytes.
    judged_bytes = shape[:JUDGED_BYTES]
    text = head = judged_bytes.decode("latin-1")
    if "\x1b" in head:
        if moved := _CURSOR_UP.match(head):
            redraw = Shape(REDRAW)
            redraw.end, redraw.line = moved.end(), judge(b" " * moved.end() + shape[moved.end() :])
            return redraw
        text = blank_colours(head)
        judged_bytes = text.encode("latin-1")
    if not text.strip(" \r\n\b") and len(shape) == len(head):
        return Shape(BLANK)
    judged = "/" in text and frames.known(head, text, prefix_length(head))
    if not judged:
        judged = _line(head, text, levels.cues_in(judged_bytes, _CUES))
        if (text[-1] == "\r" or "%" in text or "/" in text) and judged.kind != ALARM:
            judged = frames.likely(text, judged) or judged
    if judged.kind != TEXT:
        judged.non_finite = count_non_finite(text)
    return judged


def prefix_length(head: str) -> int:
    found = RANK_PREFIX.match(head)
    return found.end() if found else 0


def _line(head: str, text: str, cues: frozenset[str]) -> Shape:
    """`text` is `head` with its colours blanked."""
    marked = level = UNMARKED
    if cues:
        if stack_line := stacks.known(text, cues):
            return stack_line
        marked = levels.marked_level(text, cues)
        level = marked or levels.worded_level(text, cues)
    may_be_step = step_lines.may_be_one(text) and marked < WARNING
    if may_be_step and (line := step_lines.known(text, prefix_length(head), marked, cues)):
        return line
    if level >= WARNING:
        alarm = Shape(ALARM, level)
        alarm.raises = levels.names_exception(text)
        return alarm
    if text[0] in " \t[(" or "  " in text or "\t" in text:
        prefix = prefix_length(head)
        if head.startswith((" ", "\t"), prefix) or text[prefix:].lstrip().startswith(_BOX_SIDE):
            line = Shape(INDENTED, marked, indented=True)
            line.prefix = prefix
            return line
        if "    " in head:
            line = Shape(TEXT, marked)
            line.has_gap = True
            return line
    return _TEXTS[marked]
