"""The options that the commands which read a cluster share with kubectl, and how they fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from runtelemetry.errors import LookupFailedError, ServiceError

Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Kubeconfig = Annotated[str | None, typer.Option(help="The kubeconfig file. Default: as for kubectl.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: the context's.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Endpoint = Annotated[
    str | None, typer.Option(help="The S3 store's address from here, where pods reach it by another.")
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
