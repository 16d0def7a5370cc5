"""`runtelemetry open`."""

from itertools import takewhile
from typing import Annotated

import typer

from runtelemetry.cli import cluster_options
from runtelemetry.cli.cluster_options import printable
from runtelemetry.cli.output import warn
from runtelemetry.errors import LookupFailedError, ServiceError

_MOST_NAMED_RUNS = 10


def open_run(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="Names, globs, URLs or folders. After --: TensorBoard's flags."
        ),
    ],
    port: Annotated[int | None, typer.Option(help="Default: the first free one from 6006.")] = None,
    max_file_mib: Annotated[
        float, typer.Option(min=0, max=2**40, help="Larger profiles and embeddings are not fetched.")
    ] = 100,
    all_files: Annotated[
        bool, typer.Option("--all-files", help="Fetch every artifact, of any kind and size.")
    ] = False,
    cache_gib: Annotated[float, typer.Option(min=0, max=2**30, help="The size of the local cache.")] = 10,
    namespace: cluster_options.Namespace = None,
    all_namespaces: cluster_options.AllNamespaces = False,
    endpoint: cluster_options.Endpoint = None,
    context: cluster_options.Context = None,
    kubeconfig: cluster_options.Kubeconfig = None,
) -> None:
    """Start TensorBoard on a live local copy of some runs, and print their Vertex links."""
    from runtelemetry.cli.open.viewer import Viewer
    from runtelemetry.reading.choice import choose
    from runtelemetry.reading.lookup import Where
    from runtelemetry.reading.mirror import Selection

    names = list(takewhile(lambda word: not word.startswith("-"), arguments))
    if not names:
        raise typer.BadParameter("name a run before TensorBoard's flags; `runtelemetry runs` lists them")
    where = Where(namespace, all_namespaces, context, kubeconfig, endpoint)
    with cluster_options.exiting_on_failure(), Viewer() as viewer:
        runs = choose(names, where, warn)
        links = dict.fromkeys(run.link for run in runs.values() if run.link)
        for link in links:
            print(printable(link), flush=True)
        stored = {label: run for label, run in runs.items() if run.location}
        nothing = "has nothing to show yet; it needs spec.storage or spec.vertex"
        if not (stored or links):
            raise LookupFailedError(f"{' '.join(names)} {nothing}")
        for label, run in runs.items():
            if not (run.location or run.link):
                warn(f"run {label} {nothing}")
        if not stored:
            return
        for label, run in list(stored.items())[:_MOST_NAMED_RUNS]:
            typer.echo(printable(f"Run {label}, from {run.location}"), err=True)
        if len(stored) > _MOST_NAMED_RUNS:
            typer.echo(f"and {len(stored) - _MOST_NAMED_RUNS:,} more", err=True)
        try:
            selection = Selection(int(max_file_mib * 2**20), all_files)
            viewer.fetch(names, stored, where, int(cache_gib * 2**30), selection)
        except (LookupFailedError, ServiceError) as error:
            if not links:
                raise
            warn(f"only Vertex can show this: {error}")
            return
        viewer.serve([f"--port={port}"] * (port is not None) + arguments[len(names) :])
