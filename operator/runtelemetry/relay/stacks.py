"""Recognises the lines of stacks. Each is searched for, so it may follow any prefix."""

import re

from runtelemetry.relay.limits import TRACEBACK
from runtelemetry.relay.shapes import ALARM, Shape

# A word that the line must have, in lower case, and the pattern. Every digit in the text is 0.
# Few trainers need any of these, so each is compiled when it is first used.
_STACK_LINES = {
    "recent": r"\(most recent call (?:last|first)\)",
    "python": r"Fatal Python error",
    "file": r'File "[^"]+", line (?:0|\?)|File "<',
    "above": r"During handling of the above|The above exception was",
    "keyboardinterrupt": r"KeyboardInterrupt",
    "frame": r"frame #0+:",  # PyTorch's C++ side
    "from": r"#0+ .* from \S+:0+\s*$",
    # gdb and the sanitizers; absl and glog; glibc and Open MPI; UCX; Go
    "x": r"#0+ +0x[0a-f]|@ +0x[0a-f]{4}|[) ]\[0x[0a-f]{4,16}\]|0 +0x[0a-f]{16} |\.go:0+ \+0x",
    "at": r"\sat [\w$./<>]+\([\w$ .]+(?::0+)?\)\s*$",  # Java
    "goroutine": r"goroutine 0+ \[",
    "backtrace": r"(?i)backtrace(?: \(tid: *0+\))?(?::| =)",
    "trace": r"(?i)stack trace(?::| \*\*\*)",
}
CUES = frozenset(_STACK_LINES)


def known(text: str, cues: frozenset[str]) -> Shape | None:
    is_one = any(re.search(_STACK_LINES[word], text) for word in cues & CUES)
    return Shape(ALARM, TRACEBACK) if is_one else None
