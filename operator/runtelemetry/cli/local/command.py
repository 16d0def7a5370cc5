"""`runtelemetry run` and `runtelemetry sync`: the same agent and relay, with no cluster."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

_BAD_USAGE = 2

ResourceFile = Annotated[Path, typer.Option("--filename", "-f", help="A manifest with one RunTelemetry.")]
RunName = Annotated[
    str,
    typer.Option("--name", help="The run's name. By default: the resource's, then the folder's or the time."),
]


def run(
    resource_file: ResourceFile,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The trainer.")],
    name: RunName = "",
    folder: Annotated[
        Path | None,
        typer.Option("--dir", help="The folder to watch. By default: spec.paths, else ./telemetry/RUN."),
    ] = None,
) -> None:
    """Run a command and ship what it writes to $RUNTELEMETRY_DIR. Exits with the command's code."""
    from runtelemetry.cli.local import session
    from runtelemetry.cli.local import settings as local_settings

    try:
        settings = local_settings.for_run(resource_file, name, folder, command)
    except local_settings.UsageError as error:
        _refuse(error)
    session.run(settings, command, resource_file, is_named=bool(name))


def sync(
    resource_file: ResourceFile,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to ship.")],
    name: RunName = "",
    follow: Annotated[bool, typer.Option("--follow", help="Go on until SIGTERM or Ctrl-C.")] = False,
) -> None:
    """Ship a folder. Running it again sends only what is new. Exits 1 if anything was left."""
    from runtelemetry.cli.local import session
    from runtelemetry.cli.local import settings as local_settings

    try:
        session.sync(local_settings.for_sync(resource_file, name, folder), follow, is_named=bool(name))
    except local_settings.UsageError as error:
        _refuse(error)


def _refuse(error: Exception) -> NoReturn:
    typer.echo(f"error: {error}", err=True)
    raise typer.Exit(_BAD_USAGE)
