"""A container's first process, reached through the node's own /proc, which holds nothing of the host's."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dev.node import Node
from dev.processes import run, wait_for
from runtelemetry.contract import names
from testkit.processes import children, container_mib

_TASKS = "run/containerd/io.containerd.runtime.v2.task/k8s.io"


@dataclass(frozen=True)
class Container:
    """One life of a container: a restart makes another."""

    node: Node
    id: str
    name: str

    @property
    def _process(self) -> Path:
        root = Path(f"/proc/{self.node.pid}/root")
        return root / "proc" / (root / _TASKS / self.id / "init.pid").read_text()

    def rss_mib(self) -> float | None:
        """None once it has ended, which its pod's status says only later."""
        try:
            found = re.search(r"VmRSS:\s*(\d+)", (self._process / "status").read_text())
            if self.name == names.AGENT_CONTAINER and (both := container_mib(self._process, "VmRSS")):
                return both
        except (FileNotFoundError, ProcessLookupError):
            return None
        return int(found[1]) / 1024 if found else None

    def send(self, number: signal.Signals) -> None:
        _send(self._process, number)

    def end_agent(self, number: signal.Signals) -> None:
        """Signal the agent once it is at work, and wait until it has ended."""

        def signalled() -> Path | None:
            child = self._process.with_name(str(children(self._process)[0]))
            # An agent that is still starting has one thread, and so has the child that only checks in.
            if len(list((child / "task").iterdir())) == 1:
                return None
            _send(child, number)
            return child

        child = wait_for(signalled, "an agent", ignoring=(IndexError, FileNotFoundError, ProcessLookupError))
        wait_for(lambda: not child.exists(), "the child to end")

    @contextmanager
    def without_agent(self) -> Iterator[None]:
        """Kill the child, and keep the first process from starting another meanwhile."""
        self.send(signal.SIGSTOP)
        try:
            wait_for(lambda: "State:\tT" in (self._process / "status").read_text(), "the process to stop")
            for child in children(self._process):
                _send(self._process.with_name(str(child)), signal.SIGKILL)
            yield
        finally:
            self.send(signal.SIGCONT)

    def is_told_to_end(self) -> bool:
        """Whether a SIGTERM waits for the first process."""
        pending = re.search(r"ShdPnd:\s*(\w+)", (self._process / "status").read_text())
        return bool(int(pending[1], 16) >> (signal.SIGTERM - 1) & 1)


def _send(process: Path, number: signal.Signals) -> None:
    descriptor = os.open(process, os.O_DIRECTORY)
    try:
        signal.pidfd_send_signal(descriptor, number)
    finally:
        os.close(descriptor)


@contextmanager
def without_image(node: Node, image: str) -> Iterator[None]:
    """Meanwhile the node cannot start a container from this image. Those that run go on."""
    ctr = ("nsenter", f"--target={node.pid}", "--mount", "--net", "--pid", "ctr", "--namespace=k8s.io")
    kept = f"{image}-kept"
    run(*ctr, "images", "tag", "--force", image, kept)
    run(*ctr, "images", "remove", image)
    try:
        yield
    finally:
        run(*ctr, "images", "tag", kept, image)


def statuses(pods: list[dict], name: str) -> list[dict]:
    """What the kubelet says of the containers with this name."""
    lists = (
        pod["status"].get(key, ()) for pod in pods for key in ("initContainerStatuses", "containerStatuses")
    )
    return [status for each in lists for status in each if status["name"] == name]


def running(node: Node, pods: list[dict], name: str) -> list[Container]:
    started = (status for status in statuses(pods, name) if "running" in status["state"])
    containers = (
        Container(node, status["containerID"].removeprefix("containerd://"), name) for status in started
    )
    return [container for container in containers if container.rss_mib()]
