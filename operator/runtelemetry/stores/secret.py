"""The mounted copy of each `credentialsSecret`. The kubelet keeps it current, and not the variables."""

import os
from contextlib import suppress
from pathlib import Path

from runtelemetry.contract import names


def read(key: str) -> str | None:
    """A value that was made with `echo` ends in a newline, which is no part of it."""
    with suppress(OSError):
        return Path(names.CREDENTIALS_DIR, key).read_text(errors="replace").strip() or None
    return None


def version(key: str) -> object:
    """It changes whenever the Secret does, since the kubelet then writes every file anew."""
    with suppress(OSError):
        status = os.stat(f"{names.CREDENTIALS_DIR}/{key}")  # noqa: PTH116 (It is asked before each request.)
        return status.st_ino, status.st_mtime_ns
    return None


def absence() -> str:
    """What to tell the user if the Secret is named and not there. Otherwise it is empty."""
    name = os.environ.get(names.SECRET_NAME_VARIABLE)
    if not name or any(Path(names.CREDENTIALS_DIR).glob("[!.]*")):
        return ""
    return f"The Secret {name}, which credentialsSecret names, is missing or empty. Create it."
