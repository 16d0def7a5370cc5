"""Errors and names as they may be shown. SDKs quote URLs, headers and keys, and many read the record."""

import os

from runtelemetry.contract.secrets import scrub
from runtelemetry.stores import secret as mounted

MAX_ERROR_LENGTH = 500
_LONGEST_NAME = 200
_ROTATED = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")


def redact(text: str) -> str:
    return scrub(text, [*os.environ.items(), *((name, mounted.read(name) or "") for name in _ROTATED)])


def describe(error: BaseException) -> str:
    """One short line."""
    return " ".join(redact(f"{type(error).__name__}: {error}").split())[:MAX_ERROR_LENGTH]


def printable(name: str) -> str:
    """A file's name as it can stand in JSON: short, and valid Unicode even if the name is not."""
    return name.encode(errors="backslashreplace").decode()[-_LONGEST_NAME:]
