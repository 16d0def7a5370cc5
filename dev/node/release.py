"""The chart, installed on a node from the working tree."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dev import REPOSITORY, images
from dev.cluster import Cluster
from dev.environment import NO_METADATA
from dev.node import ADDRESS, Node
from dev.processes import CommandError, wait_for
from runtelemetry.contract import names

CHART = REPOSITORY / "charts" / "runtelemetry"
NAME = "runtelemetry"
NAMESPACE = "runtelemetry-system"

# Google's services are expected here. Nothing listens until a test starts its fake.
VERTEX_ADDRESS = f"{ADDRESS}:9101"
LOGGING_ADDRESS = f"{ADDRESS}:9102"
STORAGE_ADDRESS = f"{ADDRESS}:9103"
GOOGLE_PROJECT = "test-project"


@dataclass(frozen=True)
class Release:
    """Use it inside `Node.network()`."""

    cluster: Cluster
    image: str
    chart: Path = CHART

    @property
    def _values(self) -> str:
        repository, tag = self.image.split(":")
        values = {
            "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
            "google": {
                "allowedProjects": [GOOGLE_PROJECT],
                "vertexEndpoint": f"http://{VERTEX_ADDRESS}",
                "loggingEndpoint": f"http://{LOGGING_ADDRESS}",
            },
            "agent": {"env": NO_METADATA | {"STORAGE_EMULATOR_HOST": f"http://{STORAGE_ADDRESS}"}},
            "controller": {"env": NO_METADATA},
            "webhook": {"env": NO_METADATA},
        }
        return json.dumps(values)

    def install(self, *settings: str) -> None:
        """Install or upgrade, and wait until ready. Each setting is a `--set` on top of the usual values."""
        options = [
            "--install",
            "--create-namespace",
            "--wait",
            "--timeout=4m",
            "--force-conflicts",
            "--values=-",
        ]
        options += [f"--set={setting}" for setting in settings]
        done = self.helm("upgrade", self.chart, *options, stdin=self._values, check=False)
        if done.returncode:
            raise CommandError(f"the chart was not installed: {done.stderr}{self.describe()}")
        if not settings:  # which might narrow the webhook, or switch it off
            wait_for(self._webhook_is_reached, "the API server to reach the webhook")

    def sync(self) -> None:
        """Install or upgrade as a GitOps tool does: render with no cluster, and apply that."""
        rendered = self.helm("template", self.chart, "--values=-", stdin=self._values).stdout
        self.cluster.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}, rendered
        )
        self.kubectl("rollout", "status", "deployment", "--timeout=4m")
        wait_for(self._webhook_is_reached, "the API server to reach the webhook")

    @contextmanager
    def without_webhook(self) -> Iterator[None]:
        self.kubectl("scale", f"deployment/{NAME}-webhook", "--replicas=0")
        ours = "--selector=app.kubernetes.io/component=webhook"
        self.kubectl("wait", "pods", ours, "--for=delete", "--timeout=120s")
        try:
            yield
        finally:
            self.kubectl("scale", f"deployment/{NAME}-webhook", "--replicas=1")
            wait_for(self._webhook_is_reached, "the API server to reach the webhook")

    def _webhook_is_reached(self) -> bool:
        """Its Service begins to work a moment after Helm has seen its pods ready."""
        probe = ("probe", "--image=none", f"--labels={names.NAME_LABEL}=none", "--dry-run=server")
        command = ("--command", "--", "true")  # A policy may refuse a pod that has none.
        return (
            names.ADMISSION_ANNOTATION
            in self.cluster.kubectl("run", *probe, "--output=json", *command).stdout
        )

    def helm(self, verb: str, *arguments: object, **options):
        return self.cluster.helm(verb, NAME, *arguments, f"--namespace={NAMESPACE}", **options)

    def kubectl(self, *arguments: object, **options):
        return self.cluster.kubectl(f"--namespace={NAMESPACE}", *arguments, **options)

    def describe(self) -> str:
        """What to read after a failure."""
        ours = f"--selector=app.kubernetes.io/instance={NAME}"
        pods = self.kubectl("get", "pods", check=False)
        logs = self.kubectl("logs", ours, "--prefix", "--tail=30", check=False)
        return pods.stdout + logs.stdout + logs.stderr


def install_release(node: Node) -> Release:
    release = Release(node.cluster, images.build_product())
    node.load(release.image)
    with node.network():
        release.install()
    return release
