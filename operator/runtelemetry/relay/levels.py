"""How severe a line says it is. Every digit in the text is 0 here; see `shapes`."""

import re

from runtelemetry.relay.limits import DEBUG, ERROR, INFO, UNMARKED, WARNING

_MARKER_WITHIN = 160
_BY_INITIAL = {"D": DEBUG, "I": INFO, "W": WARNING, "E": ERROR, "F": ERROR, "C": ERROR}

# absl and glog, PyTorch's C++ side, TensorFlow.
_GLOG = re.compile(r"(?:\[|0000-00-00 [0:.]+ )?([DIWEF])(?:0{3,4} 00:| [\w/.-]+:0+\])")
_NAMED = re.compile(r"(?:DEBUG|INFO|WARN(?:ING)?|ERROR|FATAL|CRITICAL)\b")
# JSON loggers and logfmt, then structlog.
_LOWER_NAMES = "(debug|info|warn|error|fatal|critical)(?:ing)?"
_FIELD = re.compile(rf"""level(?:name)?["']?[:=] ?["']?{_LOWER_NAMES}\b""")
_BRACKETED = re.compile(rf"\[{_LOWER_NAMES} *\]")

_NOT_A_METRIC = r"""\b(?!["']?[ :=]{0,4}["']?0+\.0)"""  # as "top0 error: 0.00" is
_TROUBLE = re.compile(
    rf"(warning)\b|(?:error|failed){_NOT_A_METRIC}|(?:exception|fatal|abort(?:ed|ing))\b"
    r"|\b(?:killed|panic(?:ked)?|(?:seg)?fault)\b|out of memory|terminate called"
)
# Looking for these first is many times quicker than letting `_TROUBLE` find nothing.
_TROUBLE_STEMS = ("rror", "warn", "xcep", "fa", "abor", "kill", "panic", "out of", "termin")


def marked_level(text: str, lower: str) -> int:
    """The level that a logger wrote. It stands for the whole line, whatever the message says."""
    if text != lower:
        if found := _GLOG.match(text):
            return _BY_INITIAL[found[1]]
        if found := _NAMED.search(text, 0, _MARKER_WITHIN):
            level, before = _BY_INITIAL[found[0][0]], lower[: found.start()]
            # Neither NCCL_DEBUG=INFO nor "RuntimeError: try again with DEBUG" is a logger's marker.
            quoted = level < WARNING and ": " in before and worded_level(before)
            if not (quoted or before.endswith(("_", "="))):
                return level
    found = _FIELD.search(lower, 0, _MARKER_WITHIN) if "level" in lower else None
    if not found and "[" in text:
        found = _BRACKETED.search(text, 0, _MARKER_WITHIN)
    return _BY_INITIAL[found[1][0].upper()] if found else UNMARKED


def worded_level(lower: str) -> int:
    """The level of a line that no logger marked, judged by its words."""
    for stem in _TROUBLE_STEMS:
        if stem in lower:
            found = _TROUBLE.search(lower)
            return UNMARKED if not found else WARNING if found[1] else ERROR
    return UNMARKED
