"""A container's first process, reached through the node's own /proc, which holds nothing of the host's."""

import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

from dev.node import Node

_TASKS = "run/containerd/io.containerd.runtime.v2.task/k8s.io"


@dataclass(frozen=True)
class Container:
    """One life of a container: a restart makes another."""

    node: Node
    id: str

    @property
    def _process(self) -> Path:
        root = Path(f"/proc/{self.node.pid}/root")
        return root / "proc" / (root / _TASKS / self.id / "init.pid").read_text()

    def rss_mib(self) -> float | None:
        """None once it has ended, which its pod's status says only later."""
        try:
            found = re.search(r"VmRSS:\s*(\d+)", (self._process / "status").read_text())
        except (FileNotFoundError, ProcessLookupError):
            return None
        return int(found[1]) / 1024 if found else None

    def send(self, number: signal.Signals) -> None:
        descriptor = os.open(self._process, os.O_DIRECTORY)
        try:
            signal.pidfd_send_signal(descriptor, number)
        finally:
            os.close(descriptor)


def statuses(pods: list[dict], name: str) -> list[dict]:
    """What the kubelet says of the containers with this name."""
    lists = (
        pod["status"].get(key, ()) for pod in pods for key in ("initContainerStatuses", "containerStatuses")
    )
    return [status for each in lists for status in each if status["name"] == name]


def running(node: Node, pods: list[dict], name: str) -> list[Container]:
    started = (status for status in statuses(pods, name) if "running" in status["state"])
    containers = (Container(node, status["containerID"].removeprefix("containerd://")) for status in started)
    return [container for container in containers if container.rss_mib()]
