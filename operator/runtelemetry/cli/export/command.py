"""`runtelemetry export`."""

from enum import StrEnum
from typing import Annotated

import typer

from runtelemetry.cli import cluster_options
from runtelemetry.cli.output import warn, write_out


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


def export(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Names, globs, URLs or folders.")],
    tags: Annotated[
        list[str] | None, typer.Option("--tag", help="A tag or a glob; it can be repeated. Default: all.")
    ] = None,
    output: Annotated[Format, typer.Option("--format", help="Both have a line for each point.")] = Format.CSV,
    all_attempts: Annotated[
        bool, typer.Option("--all-attempts", help="Keep the points that a resume replaced.")
    ] = False,
    namespace: cluster_options.Namespace = None,
    all_namespaces: cluster_options.AllNamespaces = False,
    endpoint: cluster_options.Endpoint = None,
    context: cluster_options.Context = None,
    kubeconfig: cluster_options.Kubeconfig = None,
) -> None:
    """Print every scalar of some runs, in the columns run, rank, folder, tag, step, wall_time and value."""
    from runtelemetry.cli.export.formats import as_csv, as_json_lines
    from runtelemetry.reading.lookup import Where
    from runtelemetry.reading.table import named_curves

    where = Where(namespace, all_namespaces, context, kubeconfig, endpoint)
    with cluster_options.exiting_on_failure():
        curves = named_curves(runs, where, tags or (), all_attempts, warn)
        write_out(as_csv(curves) if output is Format.CSV else as_json_lines(curves))
