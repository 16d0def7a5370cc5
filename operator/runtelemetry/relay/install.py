"""Copies the relay's program, which was built with the image, to a volume that the trainer mounts."""

import os
import sys

from runtelemetry.relay import launch

BUILT = f"{sys.prefix}/libexec/{launch.PROGRAM}"  # where the Dockerfile puts it

# This script stands in for a relay that cannot be copied, so the trainer starts in any image with a shell.
_PASS_THROUGH = b"""#!/bin/sh
echo '[runtelemetry] the relay could not be installed (%b); the console is neither throttled nor archived' >&2
while [ "$1" != -- ]; do shift; done
shift
exec "$@"
"""


def install(folder: str | os.PathLike[str], built: str | os.PathLike[str] = BUILT) -> None:
    """Does not raise: a failed installer would keep the trainer from ever starting."""
    program = f"{folder}/{launch.PROGRAM}"
    try:
        with open(built, "rb") as file:
            _write(program, file.read())
    except OSError as error:
        print(f"Cannot install the relay: {error}", file=sys.stderr)
        try:
            if not os.path.exists(program):
                _write(program, _PASS_THROUGH % os.strerror(error.errno or 0).replace("'", "").encode())
        except OSError as second_error:
            print(f"Cannot write to {folder} at all: {second_error}", file=sys.stderr)


def _write(path: str, content: bytes) -> None:
    """The file appears whole or not at all, and a relay that runs from an earlier copy is not disturbed."""
    unfinished = f"{path}.tmp"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(unfinished, "wb") as file:
        try:
            os.fchmod(file.fileno(), 0o755)  # The trainer may be any user.
            file.write(content)
            file.flush()
        except OSError:
            os.unlink(unfinished)  # The disk may be full.
            raise
    os.replace(unfinished, path)
