"""`runtelemetry explain`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def explain(
    files: Annotated[
        list[Path],
        typer.Option("--filename", "-f", help="A manifest, a folder of them, or - for standard input."),
    ],
    more_files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Further manifests.")
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="For objects that name none.")
    ] = "default",
    output: Annotated[Output, typer.Option("--output", "-o", case_sensitive=False)] = Output.TEXT,
    image: Annotated[str, typer.Option(help="The agent's image, as the chart sets it.")] = "runtelemetry",
    owner_kinds: Annotated[
        list[str] | None,
        typer.Option("--owner-kind", metavar="KIND.GROUP", help="A kind in the chart's webhook.ownerKinds."),
    ] = None,
) -> None:
    """Show, with no cluster, what the webhook would do to each pod, and why. Exits 1 on a refusal."""
    from runtelemetry.api import manifests
    from runtelemetry.cli.explain import explanation
    from runtelemetry.injection.offline import Manifests
    from runtelemetry.injection.sidecar import Installation

    try:
        installation = Installation(image, owner_kinds=owner_kinds or ())
        cluster = Manifests(manifests.read([*files, *(more_files or ())]), namespace, installation)
        reviews, (explained, unused) = cluster.reviews(), cluster.pods()
    except manifests.ManifestError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
    for title, findings in reviews.items():
        for line in explanation.findings(findings.notices, findings.refusals):
            typer.echo(f"{title}: {line}", err=True)
    if unused:
        typer.echo(f"Not explained, as we know of no pods that they start: {', '.join(unused)}", err=True)
    for folder in manifests.unread_folders([*files, *(more_files or ())]):
        typer.echo(f"Not read, as with kubectl: the folder {folder}; give it a -f of its own.", err=True)
    if not explained:
        typer.echo("These manifests hold no pod or workload; add yours with another -f.", err=True)
    typer.echo(explanation.as_json(explained) if output is Output.JSON else explanation.as_text(explained))
    if any(each.refusals for each in reviews.values()) or any(each.outcome.obstacles for each in explained):
        raise typer.Exit(1)
