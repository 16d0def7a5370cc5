"""Programs from conda-forge, each installed into the cache when it is first asked for."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dev import CACHE, REPOSITORY, UnavailableError, exclusively
from dev.processes import CommandError, run

KUBERNETES = os.environ.get("KUBERNETES", "1.34")
OLDEST_KUBERNETES = "1.29"  # the first with native sidecars switched on

PACKAGES = {
    "etcd": "etcd=3.4",
    "helm": "kubernetes-helm=4",
    "kube-apiserver": "kubernetes-server={kubernetes}",
    "kube-controller-manager": "kubernetes-server={kubernetes}",
    "kube-proxy": "kubernetes-server={kubernetes}",
    "kube-scheduler": "kubernetes-server={kubernetes}",
    "kubectl": "kubernetes-client={kubernetes}",
    "kubelet": "kubernetes-server={kubernetes}",
    "minio": "minio-server=2025.01",
    "rclone": "rclone=1",
}


def tool(name: str, kubernetes: str = KUBERNETES) -> str:
    """The path of promtool, or of a program in PACKAGES."""
    if name == "promtool":  # conda-forge's Prometheus comes without it
        return shutil.which(name) or str(_installed(name, _unpack_promtool) / "usr" / "bin" / name)
    package = PACKAGES[name].format(kubernetes=kubernetes)
    return str(_installed(package, partial(_install_from_conda, package)) / "bin" / name)


def _installed(package: str, install: Callable[[Path], None]) -> Path:
    prefix = CACHE / "tools" / package.replace("=", "-")
    finished = prefix / ".installed"
    with exclusively(prefix.name):
        if not finished.exists():
            try:
                install(prefix)
            except (CommandError, FileNotFoundError) as error:
                cause = str(error).strip().splitlines()[-1]
                raise UnavailableError(f"cannot install {package}: {cause}") from error
            finished.touch()
    return prefix


def _install_from_conda(package: str, prefix: Path) -> None:
    run(sys.executable, "-m", "dev.conda", package, prefix, cwd=REPOSITORY)


def _unpack_promtool(prefix: Path) -> None:
    """From Debian's packages, with lists of our own, so that it needs no root and starts no service."""
    with tempfile.TemporaryDirectory() as folder:
        apt = ("apt-get", f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}")
        run(*apt, "update", check=False)
        # Newer releases have split it off into a package of its own.
        run(*apt, "download", "^prom(etheus|tool)$", cwd=folder)
        for package in Path(folder).glob("*.deb"):
            run("dpkg-deb", "--extract", package, prefix)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or PACKAGES:
        print(tool(wanted))
