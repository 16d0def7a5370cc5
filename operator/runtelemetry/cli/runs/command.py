"""`runtelemetry runs` and `runtelemetry usage`."""

from typing import Annotated

import typer

from runtelemetry.cli import cluster_options as options
from runtelemetry.cli.cluster_options import Output


def runs(
    which: Annotated[
        str, typer.Argument(metavar="[RESOURCE | GLOB | URL]", help="Default: all in the namespace.")
    ] = "",
    metric: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="Show its latest value. Repeatable.")
    ] = None,
    sort: Annotated[
        str | None, typer.Option(metavar="TAG", help="Put its lowest latest value first.")
    ] = None,
    descending: Annotated[bool, typer.Option("--descending", help="Put the highest first instead.")] = False,
    output: options.OutputOption = Output.TEXT,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    endpoint: options.Endpoint = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """List runs, from the cluster and from the bucket. A URL needs no cluster."""
    from runtelemetry.cli.runs import listing
    from runtelemetry.cli.status.pages import remarks
    from runtelemetry.reading.lookup import Lookup, Where

    with options.exiting_on_failure():
        lookup = Lookup(Where(namespace, all_namespaces, context, kubeconfig, endpoint))
        found = lookup.runs(which)
        tags = list(dict.fromkeys([*(metric or ()), *filter(None, [sort])]))
        for warning in (*lookup.problems, *remarks(lookup, which), *listing.missing_tags(found, tags)):
            typer.echo(f"warning: {options.printable(warning)}", err=True)
        if sort:
            found = listing.sorted_by(found, sort, descending)
    if output is Output.JSON:
        options.print_json([run.as_json() for run in found])
    elif found:
        options.print_table(listing.rows(found, tags, with_namespace=all_namespaces))
    else:
        typer.echo("No run was found. Try -n or -A, or the URL of a folder above them.", err=True)


def usage(
    days: Annotated[float, typer.Option(min=0, help="Count the runs that were under way in this time.")] = 7,
    output: options.OutputOption = Output.TEXT,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Default: all.")] = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show what telemetry costs each namespace, who floods the logs, and which runs lost data."""
    from runtelemetry.cli.runs import costs
    from runtelemetry.reading.cluster import Cluster

    with options.exiting_on_failure():
        report = costs.report(Cluster(kubeconfig, context, namespace, not namespace).runs().values(), days)
    if output is Output.JSON:
        options.print_json(report)
        return
    for heading, rows in costs.tables(report):
        print(heading if len(rows) > 1 else f"{heading}: none")
        options.print_table(rows if len(rows) > 1 else [])
        print()
