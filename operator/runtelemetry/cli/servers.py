"""The commands that the chart and injected pods run."""

from pathlib import Path
from typing import Annotated

import typer

CertDir = Annotated[
    Path | None,
    typer.Option(help="A folder with tls.crt, tls.key and ca.crt. By default they are made.", exists=True),
]
MetricsPort = Annotated[int, typer.Option(help="The port for /healthz, /readyz and /metrics.")]


def webhook(cert_dir: CertDir = None, port: int = 10250, metrics_port: MetricsPort = 8080) -> None:
    """Serve the admission webhook."""
    from runtelemetry.webhook.main import main

    main(port, metrics_port, cert_dir)


def controller(cert_dir: CertDir = None, port: int = 8443, metrics_port: MetricsPort = 8080) -> None:
    """Keep status, provision Vertex and answer check-ins."""
    from runtelemetry.controller.main import main

    main(port, metrics_port, cert_dir)


def agent() -> None:
    """Deliver a pod's telemetry, with the settings in its environment."""
    from runtelemetry.agent.process.entry import main

    main()


def release_finalizers() -> None:
    """Let resources be deleted with no controller. Their Vertex instances are kept."""
    from runtelemetry.controller.uninstall import main

    main()
