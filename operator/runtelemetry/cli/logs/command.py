"""`runtelemetry logs`."""

from contextlib import suppress
from typing import Annotated

import typer

from runtelemetry.cli import cluster_options
from runtelemetry.cli.output import write_out


def logs(
    run: Annotated[str, typer.Argument(help="A run's name, NAME/ID, or the URL of its folder.")],
    rank: Annotated[str | None, typer.Option(help="Default: the one that failed, else the first.")] = None,
    attempt: Annotated[int | None, typer.Option(min=0, help="Counted from 0. Default: all.")] = None,
    tail: Annotated[int | None, typer.Option(min=0, help="Only this many lines, from the end.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    container: Annotated[str | None, typer.Option("--container", "-c", help="Default: the trainer.")] = None,
    namespace: cluster_options.Namespace = None,
    all_namespaces: cluster_options.AllNamespaces = False,
    endpoint: cluster_options.Endpoint = None,
    context: cluster_options.Context = None,
    kubeconfig: cluster_options.Kubeconfig = None,
) -> None:
    """Print a run's whole console from its bucket, also after its pods are gone."""
    from runtelemetry.cli.logs.log import Log, Wanted
    from runtelemetry.reading.lookup import Where

    where = Where(namespace, all_namespaces, context, kubeconfig, endpoint)
    with cluster_options.exiting_on_failure(), suppress(KeyboardInterrupt):
        log = Log(run, where, Wanted(rank, attempt, container))
        batches = log.follow(tail) if follow else log.read(tail)
        write_out("\n".join([*lines, ""]).encode() for lines in batches)
