"""`runtelemetry open`."""

import os
import sys
from typing import Annotated

import typer

from runtelemetry.cli import cluster_options
from runtelemetry.errors import LookupFailedError


def open_run(
    name: Annotated[str, typer.Argument(help="A run, or a RunTelemetry for its newest run.")],
    tensorboard_flags: Annotated[
        list[str] | None, typer.Argument(help="After --: more for TensorBoard.")
    ] = None,
    namespace: cluster_options.Namespace = None,
    all_namespaces: cluster_options.AllNamespaces = False,
    port: Annotated[int | None, typer.Option(help="Default: the first free one from 6006.")] = None,
    endpoint: cluster_options.Endpoint = None,
    context: cluster_options.Context = None,
    kubeconfig: cluster_options.Kubeconfig = None,
) -> None:
    """Start TensorBoard on a run's bucket, with your own credentials, or print its Vertex link."""
    from runtelemetry.cli.open.viewer import choose_run, viewer
    from runtelemetry.cli.status.reader import Reader
    from runtelemetry.cli.status.view import printable

    with cluster_options.exiting_on_failure():
        run = choose_run(Reader(kubeconfig, context, namespace, all_namespaces).read(name))
        if run.link:
            print(printable(run.link), flush=True)
        if not run.location:
            return
        try:
            arguments, variables = viewer(run, endpoint)
        except LookupFailedError as error:
            if not run.link:
                raise
            typer.echo(f"warning: {printable(str(error))}", err=True)
            return
    typer.echo(printable(f"Run {run.name}, from {run.location}"), err=True)
    arguments += [f"--port={port}"] * (port is not None) + (tensorboard_flags or [])
    os.execve(sys.executable, [sys.executable, "-m", "tensorboard.main", *arguments], os.environ | variables)
