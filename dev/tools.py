"""Programs from conda-forge, each installed into the cache when it is first asked for."""

import hashlib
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
    "weed": "seaweedfs=4.18",
}
CEPH_PACKAGES = ("ceph-base", "ceph-common", "ceph-mon", "ceph-osd", "radosgw")


def tool(name: str, kubernetes: str = KUBERNETES) -> str:
    """The path of prometheus, of promtool, or of a program in PACKAGES."""
    if name in ("prometheus", "promtool"):  # conda-forge's Prometheus comes without promtool
        # Newer releases have split it off into a package of its own.
        unpack = partial(_unpack_from_debian, ("download", "^prom(etheus|tool)$"))
        return shutil.which(name) or str(_installed("promtool", unpack) / "usr" / "bin" / name)
    package = PACKAGES[name].format(kubernetes=kubernetes)
    return str(_installed(package, partial(_install_from_conda, package)) / "bin" / name)


def ceph_folder() -> Path:
    """Holds `usr/` of Debian's Ceph, and of the libraries that it needs and this machine lacks."""
    wanted = ("--download-only", "--no-install-recommends", "--reinstall", "--yes", *CEPH_PACKAGES)
    return _installed("ceph", partial(_unpack_from_debian, ("install", *wanted)))


def python_with(requirements: Path) -> Path:
    """The Python of a venv that holds only these pinned packages."""

    def install(venv: Path) -> None:
        uv = (sys.executable, "-m", "uv", "--quiet", "--system-certs")
        run(*uv, "venv", "--clear", "--python", sys.executable, venv)
        run(*uv, "pip", "install", "--python", venv, "--requirements", requirements)

    version = hashlib.sha256(requirements.read_bytes()).hexdigest()[:8]
    return _installed(f"{requirements.stem}={version}", install) / "bin" / "python"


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


def _unpack_from_debian(download: tuple[str, ...], prefix: Path) -> None:
    """Unpack what an apt-get command fetches. With lists of our own, it needs no root and starts nothing."""
    with tempfile.TemporaryDirectory() as folder:
        places = (f"-oDir::{name}={folder}" for name in ("State::Lists", "Cache", "Cache::Archives"))
        apt = ("apt-get", *places, "-oDebug::NoLocking=true")
        run(*apt, "update", check=False)
        run(*apt, *download, cwd=folder)
        for package in Path(folder).glob("*.deb"):
            run("dpkg-deb", "--extract", package, prefix)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or PACKAGES:
        print(tool(wanted))
