"""Finds Orbax's checkpoint records. Its default logger prints each as a Python dict after absl's prefix."""

import json
import re

MAX_RECORD_BYTES = 8192
_EVENT_TYPE = re.compile(rb"'event_type': '(?:save|restore|emergency_restore)'")
# A step that came out of an array prints as np.int64(5), or as Array(5, dtype=int32).
_NUMPY_SCALAR = re.compile(r"(?<=: )(?:np\.\w+|Array)\(([-+.e0-9]+)(?:, [\w=, ]+)?\)")


def records(lines: bytes) -> list[bytes | None]:
    """A line of JSON for each record in `lines`, or None for one that cannot be read."""
    found: list[bytes | None] = []
    end = 0
    while event_type := _EVENT_TYPE.search(lines, end):
        start = max(end, lines.rfind(b"\n", end, event_type.start()) + 1)
        end = lines.find(b"\n", event_type.end()) + 1 or len(lines)
        opening = lines.rfind(b"{'step': ", start, event_type.start())
        if opening >= 0:
            found.append(_as_json(lines[opening : lines.rfind(b"}", opening, end) + 1]))
    return found


def _as_json(literal: bytes) -> bytes | None:
    import ast  # Most trainers never need it, and it costs a megabyte.

    if len(literal) > MAX_RECORD_BYTES:
        return None
    try:
        record = ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", literal.decode(errors="replace")))
        return json.dumps(record, allow_nan=False).encode() + b"\n" if isinstance(record, dict) else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
        return None
