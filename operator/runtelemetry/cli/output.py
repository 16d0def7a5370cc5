"""Writing to a pipe, and warnings beside it."""

import os
import sys
from collections.abc import Iterable

import typer

from runtelemetry.cli.cluster_options import printable


def warn(message: str) -> None:
    typer.echo(f"warning: {printable(message)}", err=True)


def write_out(blocks: Iterable[bytes]) -> None:
    """A reader that has had enough, as `head` has, is no error."""
    try:
        for block in blocks:
            sys.stdout.buffer.write(block)
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
