"""`runtelemetry check`."""

from typing import Annotated, NoReturn

import typer

from runtelemetry.cli.local.command import ResourceFile


def check(
    resource_file: ResourceFile,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="For a resource that names none.")
    ] = "default",
) -> None:
    """Try each destination with your own credentials, and say what to grant. Exits 1 if one cannot work."""
    from runtelemetry.api import manifests
    from runtelemetry.cli.check import report
    from runtelemetry.contract.settings import Identity
    from runtelemetry.policy import destinations
    from runtelemetry.policy.settings import to_settings

    try:
        resource = manifests.read_resource(resource_file)
    except manifests.ManifestError as error:
        _refuse(str(error))
    settings = to_settings(resource.spec, Identity(resource.metadata.namespace or namespace, "check"))
    if not destinations.in_use(settings):
        _refuse(f"{resource_file} names no destination; set storage.url, vertex, cloudLogging or mlflow")
    failed = False
    for result in report.results(settings):
        typer.echo(result)
        failed |= result.verdict == "FAILED"
    raise typer.Exit(failed)


def _refuse(message: str) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(2)
