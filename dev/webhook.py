"""The webhook as a local process, called by a real API server through the chart's own configuration."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import yaml

from dev import REPOSITORY
from dev.cluster import Cluster
from dev.processes import background, free_port, wait_for

NAMESPACE = "runtelemetry"
IMAGE = "example.test/runtelemetry:1"
_WANTED_KINDS = ("Account", "Role", "Binding", "Service", "WebhookConfiguration")


@contextmanager
def running_webhook(
    cluster: Cluster, command: list[str] | None = None, values: dict | None = None
) -> Iterator[int]:
    """Yields its process ID. It has only the chart's rights. `command` stands in for the real one."""
    port, metrics_port = free_port(), free_port()
    repository, tag = IMAGE.split(":")
    chart = ["template", "runtelemetry", REPOSITORY / "charts/runtelemetry", "--namespace", NAMESPACE]
    chart += [
        "--kube-version=1.34",
        "--values=-",
        "--set-string",
        f"image.repository={repository},image.tag={tag}",
    ]
    objects = list(
        filter(None, yaml.safe_load_all(cluster.helm(*chart, stdin=json.dumps(values or {})).stdout))
    )
    cluster.install_crds()
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    cluster.apply(*(_on_loopback(each, port) for each in objects if each["kind"].endswith(_WANTED_KINDS)))

    with tempfile.TemporaryDirectory(prefix="webhook-") as folder:
        (container,) = _find(objects, "Deployment", "webhook")["spec"]["template"]["spec"]["containers"]
        environment = {entry["name"]: entry.get("value", NAMESPACE) for entry in container["env"]}
        environment["KUBECONFIG"] = str(
            cluster.as_service_account(NAMESPACE, "runtelemetry-webhook").kubeconfig
        )
        environment["TMPDIR"] = folder
        arguments = ["--port", port, "--metrics-port", metrics_port]
        with background(
            [*(command or [sys.executable, "-m", "runtelemetry", "webhook"]), *arguments],
            Path(folder, "webhook.log"),
            lambda: urlopen(f"http://127.0.0.1:{metrics_port}/readyz", timeout=10),
            env=os.environ | environment,
        ) as process:
            wait_for(lambda: _is_called(cluster, metrics_port), "the API server to call the webhook")
            yield process.pid


def _find(objects: list[dict], kind: str, suffix: str) -> dict:
    return next(
        each for each in objects if each["kind"] == kind and each["metadata"]["name"].endswith(suffix)
    )


def _on_loopback(body: dict, port: int) -> dict:
    if body["kind"] == "Service" and body["metadata"]["name"].endswith("webhook"):
        return body | {"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}}
    for webhook in body.get("webhooks", ()):
        webhook["clientConfig"]["service"]["port"] = port
    return body


def _is_called(cluster: Cluster, metrics_port: int) -> bool:
    resource = {
        "apiVersion": "runtelemetry.dev/v1alpha1",
        "kind": "RunTelemetry",
        "metadata": {"name": "probe"},
    }
    cluster.kubectl("create", "--dry-run=server", "--filename=-", stdin=yaml.safe_dump(resource))
    return b"runtelemetry_admissions_total{" in urlopen(f"http://127.0.0.1:{metrics_port}/metrics").read()
