"""A throwaway one-node Kubernetes that runs real pods, with no Docker and no registry.

All of it lives in private network, mount and PID namespaces that have no link to the outside. It has no
cluster DNS, and enforces neither resource limits nor NetworkPolicy.
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dev import CACHE, REPOSITORY, UnavailableError, images
from dev.cluster import Cluster
from dev.minio import Minio
from dev.processes import run, wait_for
from dev.system import prepare_system
from dev.tools import tool

ADDRESS = "10.244.0.1"  # pods reach a server that listens here, inside `Node.network()`
MINIO_PORT = 9000
FOLDER_VARIABLE = "NODE_DIR"
PROGRAMS = ("etcd", "helm", "kube-apiserver", "kubectl", "kubelet", "minio")

_INIT = "dev.node.init"


@dataclass(frozen=True)
class Node:
    folder: Path

    @classmethod
    def chosen(cls) -> "Node":
        """The node that commands act on. Nodes in different folders are independent."""
        return cls(Path(os.environ.get(FOLDER_VARIABLE, CACHE / "node")).resolve())

    @property
    def state(self) -> Path:
        """The components' logs and data, removed with the node."""
        return self.folder / "state"

    @property
    def cluster(self) -> Cluster:
        return Cluster(self.state / "kubeconfig")

    @property
    def minio(self) -> Minio:
        return Minio(f"http://{ADDRESS}:{MINIO_PORT}")

    @property
    def pid(self) -> int | None:
        """The first process in the namespaces. When it ends, the kernel ends the rest."""
        try:
            pid = int((self.state / "pid").read_text())
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        except (FileNotFoundError, ProcessLookupError):
            return None
        return pid if _INIT in words and str(self.state) in words else None

    def up(self, outlive_caller: bool = True) -> None:
        """Start an empty cluster and an empty MinIO, in place of any that this folder held."""
        prepare_system()
        for program in PROGRAMS:
            tool(program)  # nothing can be downloaded from inside
        self.down()
        self.state.mkdir(parents=True, mode=0o700)
        log = self.state / "init.log"
        unshare = ["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]
        lifeline = [] if outlive_caller else ["setpriv", "--pdeathsig=KILL"]
        with log.open("w") as output:
            launcher = subprocess.Popen(
                [*lifeline, *unshare, sys.executable, "-m", _INIT, str(self.state)],
                cwd=REPOSITORY,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        small_images = images.build_small_images()
        wait_for(lambda: launcher.poll() is not None or (self.state / "ready").exists(), "the node", 600)
        if launcher.poll() is not None:
            raise UnavailableError(f"the node did not start:\n{log.read_text()}")
        for image in small_images:
            self.load(image)

    def down(self) -> None:
        if pid := self.pid:
            with os.fdopen(os.pidfd_open(pid), "rb") as process:
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                select.select([process], [], [])
        shutil.rmtree(self.state, ignore_errors=True)

    def load(self, image: str) -> None:
        """Make an image of `dev.images` available to pods."""
        ctr = ("nsenter", f"--target={self.pid}", "--mount", "--net", "--pid", "ctr", "--namespace=k8s.io")
        if image in run(*ctr, "images", "list", "--quiet").stdout.split():
            return
        with tempfile.TemporaryDirectory(dir=self.state) as folder:
            archive = Path(folder, "image.tar")
            images.export(image, archive)
            run(*ctr, "images", "import", archive)

    @contextmanager
    def network(self) -> Iterator[None]:
        """Put this thread on the node's network, with the threads and processes that it then starts."""
        with Path("/proc/thread-self/ns/net").open() as home, Path(f"/proc/{self.pid}/ns/net").open() as away:
            _enter_namespace(away.fileno())
            try:
                yield
            finally:
                _enter_namespace(home.fileno())


@contextmanager
def running_node() -> Iterator[Node]:
    """A node of the caller's own, which ends even if the caller is killed."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="node-", dir=CACHE) as folder:
        node = Node(Path(folder))
        try:
            node.up(outlive_caller=False)
            yield node
        finally:
            node.down()


def _enter_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0):  # os.setns needs Python 3.12
        raise OSError(ctypes.get_errno(), "cannot enter the network namespace")
