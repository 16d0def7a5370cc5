"""The commands, in one place."""

from importlib.metadata import version
from typing import Annotated

import typer

from runtelemetry.cli import servers
from runtelemetry.cli.check.command import check
from runtelemetry.cli.explain.command import explain
from runtelemetry.cli.export.command import export
from runtelemetry.cli.local.command import run, sync
from runtelemetry.cli.logs.command import logs
from runtelemetry.cli.open.command import open_run
from runtelemetry.cli.runs.command import runs, usage
from runtelemetry.cli.status.command import status

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("runtelemetry"))
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Get metrics, traces and logs out of training jobs, without harming the job."""


app.command()(run)
app.command()(sync)
app.command()(explain)
app.command()(check)
app.command()(runs)
app.command()(status)
app.command()(logs)
app.command()(usage)
app.command("open")(open_run)
app.command()(export)
for command in (servers.webhook, servers.controller, servers.agent, servers.release_finalizers):
    app.command(rich_help_panel="Run by the chart and by injected pods")(command)
