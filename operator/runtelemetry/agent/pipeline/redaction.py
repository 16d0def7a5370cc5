"""Errors and names as they may be shown. SDKs quote URLs, headers and keys, and many read the record."""

import os
import re

from runtelemetry.stores import secret as mounted

MAX_ERROR_LENGTH = 500
_HIDDEN = "[redacted]"
_SHORTEST_SECRET = 6
_LONGEST_NAME = 200

_SECRET_NAME = r"(?:secret|token|password|passwd|signature|credential|(?:access|api|private)[_-]?key)"
_SECRET_VARIABLE = re.compile(rf"{_SECRET_NAME}(?!.*_(?:FILE|PATH|URI)$)(?!S$)", re.IGNORECASE)
_SECRET_IN_TEXT = re.compile(
    rf"""(?P<assigned>{_SECRET_NAME}(?:[_-]?id)?(?:=|["']\s*:\s*["']))[^&"',\s]+
       | (?P<scheme>\b(?:bearer|basic)\s+)[\w.~+/=-]{{12,}}
       | (?P<user>://)[^/\s@]+(?=@)
       | -----BEGIN[\s\S]*""",
    re.IGNORECASE | re.VERBOSE,
)


def redact(text: str) -> str:
    rotated = [(name, mounted.read(name) or "") for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")]
    for name, value in (*os.environ.items(), *rotated):
        secret = value.strip()  # A Secret often ends in a newline, which an error shows escaped.
        if len(secret) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name):
            text = text.replace(secret, _HIDDEN)
    text = _SECRET_IN_TEXT.sub(lambda m: (m["assigned"] or m["scheme"] or m["user"] or "") + _HIDDEN, text)
    return text.encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> str:
    """One short line."""
    return " ".join(redact(f"{type(error).__name__}: {error}").split())[:MAX_ERROR_LENGTH]


def printable(name: str) -> str:
    """A file's name as it can stand in JSON: short, and valid Unicode even if the name is not."""
    return name.encode(errors="backslashreplace").decode()[-_LONGEST_NAME:]
