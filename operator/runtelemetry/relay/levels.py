"""How severe a line says it is. Every digit in the text is 0 here; see `shapes`."""

import re

from runtelemetry.relay.limits import DEBUG, ERROR, INFO, UNMARKED, WARNING

_MARKER_WITHIN = 160
_BY_INITIAL = {
    ord(initial): level
    for initials, level in (("Dd", DEBUG), ("Ii", INFO), ("Ww", WARNING), ("EeFfCc", ERROR))
    for initial in initials
}

# absl and glog, PyTorch's C++ side, TensorFlow.
_GLOG = re.compile(rb"(?:\[|0000-00-00 [0:.]+ )?([DIWEF])(?:0{3,4} 00:| [\w/.-]+:0+\])")
_NAMED = re.compile(rb"(?:DEBUG|INFO|WARN(?:ING)?|ERROR|FATAL|CRITICAL)\b")
# JSON loggers and logfmt, then structlog.
_LOWER_NAMES = rb"(debug|info|warn|error|fatal|critical)(?:ing)?"
_FIELD = re.compile(rb"""level(?:name)?["']?[:=] ?["']?""" + _LOWER_NAMES + rb"\b")
_BRACKETED = re.compile(rb"\[" + _LOWER_NAMES + rb" *\]")

# One pattern for each stem, since a search for a single literal is many times quicker than for alternatives.
_NOT_A_METRIC = rb"""\b(?!["']?[ :=]{0,4}["']?0+\.0)"""  # as "top0 error: 0.00" is
_TROUBLE = tuple(
    (stem, re.compile(pattern), level)
    for stem, pattern, level in (
        (b"warning", rb"warning\b", WARNING),
        (b"error", rb"error" + _NOT_A_METRIC, ERROR),
        (b"exception", rb"exception\b", ERROR),
        (b"fa", rb"fa(?:iled" + _NOT_A_METRIC + rb"|tal\b|ult\b(?<!default))", ERROR),
        (b"killed", rb"\bkilled\b", ERROR),
        (b"abort", rb"abort(?:ed|ing)\b", ERROR),
        (b"panic", rb"\bpanic(?:ked)?\b", ERROR),
        (b"out of memory", rb"", ERROR),
        (b"terminate called", rb"", ERROR),
    )
)


def marked_level(text: bytes) -> int:
    """The level that a logger wrote. It stands for the whole line, whatever the message says."""
    head = text[:_MARKER_WITHIN]
    if found := _GLOG.match(head):
        return _BY_INITIAL[found[1][0]]
    if found := _NAMED.search(head):
        level, before = _BY_INITIAL[found[0][0]], head[: found.start()]
        # Neither NCCL_DEBUG=INFO nor "RuntimeError: try again with DEBUG" is a logger's marker.
        if not before.endswith((b"_", b"=")) and not (level < WARNING and _accuses(before)):
            return level
    if found := _FIELD.search(head.lower()) or _BRACKETED.search(head):
        return _BY_INITIAL[found[1][0]]
    return UNMARKED


def worded_level(text: bytes) -> int:
    """The level of a line that no logger marked, judged by its words."""
    lower = text.lower()
    for stem, pattern, level in _TROUBLE:
        if lower.find(stem) >= 0 and pattern.search(lower):
            return level
    return UNMARKED


def _accuses(text: bytes) -> bool:
    return b": " in text and worded_level(text) != UNMARKED
