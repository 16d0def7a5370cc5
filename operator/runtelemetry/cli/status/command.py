"""`runtelemetry status`."""

import json
import time
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer

from runtelemetry.cli.cluster_options import (
    AllNamespaces,
    Context,
    Endpoint,
    Kubeconfig,
    Namespace,
    exiting_on_failure,
)
from runtelemetry.errors import LookupFailedError

_WATCH_SECONDS = 2


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def status(
    name: Annotated[
        str | None, typer.Argument(help="A RunTelemetry, a run or a policy. Default: all.")
    ] = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Print again at every change.")] = False,
    output: Annotated[Output, typer.Option("--output", "-o", help="JSON is for scripts.")] = Output.TEXT,
    endpoint: Endpoint = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show where each run is, what has arrived, what was lost, and what to do next."""
    from rich.console import Console

    from runtelemetry.cli.status.archives import Archives
    from runtelemetry.cli.status.reader import Reader
    from runtelemetry.cli.status.view import as_json, as_text

    console = Console(highlight=False)
    archives = Archives(endpoint)
    shown = None
    with exiting_on_failure(), suppress(KeyboardInterrupt):
        reader = Reader(kubeconfig, context, namespace, all_namespaces)
        while True:
            try:
                reports = reader.read(name)
            except LookupFailedError as error:
                if shown is None:
                    raise
                typer.echo(f"warning: {error}", err=True)
                reports = shown
            # A survey of all tenants must not call every store that they name with the reader's credentials.
            if reports != shown and (name or not all_namespaces):
                archives.read(reports)
            if reports != shown and output is Output.JSON:
                print(json.dumps(as_json(reports, archives.tails), indent=None if watch else 2), flush=True)
            elif reports != shown:
                if watch:
                    console.clear()
                console.print(as_text(reports, archives.tails, reader.scope))
            if not watch:
                return
            shown = reports
            time.sleep(_WATCH_SECONDS)
