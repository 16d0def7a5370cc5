"""`runtelemetry status`."""

import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from runtelemetry.cli import cluster_options as options
from runtelemetry.cli.cluster_options import Output
from runtelemetry.errors import LookupFailedError, ServiceError

_WATCH_SECONDS = 2
_UNWRAPPED = 10_000


def status(
    name: Annotated[
        str | None, typer.Argument(help="A RunTelemetry, a run or its URL, or a policy. Default: all.")
    ] = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Print again at every change.")] = False,
    output: options.OutputOption = Output.TEXT,
    endpoint: options.Endpoint = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show how a run is doing or why it failed, what has arrived, what was lost, and what to do next."""
    from rich.console import Console

    from runtelemetry.cli.status import pages, view
    from runtelemetry.reading.lookup import Where

    where = Where(namespace, all_namespaces, context, kubeconfig, endpoint)
    # In a pipe no line is wrapped, so that a command in it can be copied or searched for.
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _UNWRAPPED)
    shown = None
    with options.exiting_on_failure(), suppress(KeyboardInterrupt):
        while True:
            try:
                page = pages.read(name, where)
            except (LookupFailedError, ServiceError) as error:
                if shown is None:
                    raise
                typer.echo(f"warning: {options.printable(str(error))}", err=True)
                page = shown
            if page != shown:
                # A survey of all tenants must not take the reader's credentials to every store they name.
                tails = pages.tails(page, where) if name or not all_namespaces else {}
                if output is Output.JSON:
                    options.print_json(view.as_json(page, tails), on_one_line=watch)
                else:
                    if watch:
                        console.clear()
                    console.print(view.as_text(page, tails))
            if not watch:
                return
            shown = page
            time.sleep(_WATCH_SECONDS)
