"""The options that the commands which read a cluster share with kubectl, and how they fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Kubeconfig = Annotated[str | None, typer.Option(help="The kubeconfig file. Default: as for kubectl.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: the context's.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Endpoint = Annotated[
    str | None, typer.Option(help="The S3 store's address from here, where pods reach it by another.")
]


class LookupFailedError(Exception):
    """Names the cause and its remedy."""


@contextmanager
def exiting_on_failure() -> Iterator[None]:
    try:
        yield
    except LookupFailedError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
