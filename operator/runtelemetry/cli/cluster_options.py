"""The options that the commands which read a cluster share with kubectl, and how they fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import msgspec
import typer

from runtelemetry.errors import LookupFailedError, ServiceError

Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Kubeconfig = Annotated[str | None, typer.Option(help="The kubeconfig file. Default: as for kubectl.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: the context's.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Endpoint = Annotated[
    str | None, typer.Option(help="The S3 store's address from here, where pods reach it by another.")
]


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


OutputOption = Annotated[
    Output, typer.Option("--output", "-o", case_sensitive=False, help="JSON is for scripts.")
]


@contextmanager
def exiting_on_failure() -> Iterator[None]:
    try:
        yield
    except LookupFailedError as error:
        typer.echo(f"error: {printable(str(error))}", err=True)
        raise typer.Exit(1) from None
    except ServiceError as error:
        remedy = "it is read with your own credentials; pass --endpoint if it has another address from here"
        typer.echo(f"error: cannot read the store: {printable(str(error))}; {remedy}", err=True)
        raise typer.Exit(1) from None


def printable(text: str) -> str:
    """Without the control characters by which a pod could drive the reader's terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_table(rows: list[list[str]]) -> None:
    """As kubectl does: one line for each row however narrow the terminal, so that `awk` can read it."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(value: object, on_one_line: bool = False) -> None:
    text = msgspec.json.encode(value)
    print((text if on_one_line else msgspec.json.format(text)).decode(), flush=True)
