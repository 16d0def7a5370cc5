"""The commands, in one place."""

from importlib.metadata import version
from typing import Annotated

import typer

from runtelemetry.cli import explain, local, servers, status
from runtelemetry.cli import open as open_command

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


app.command()(local.run)
app.command()(local.sync)
app.command()(explain.explain)
app.command()(status.status)
app.command("open")(open_command.open_run)
for command in (servers.webhook, servers.controller, servers.agent, servers.release_finalizers):
    app.command(rich_help_panel="Run by the chart and by injected pods")(command)
