"""What the node and the image build need from the operating system."""

import os
import shutil
import sys
from pathlib import Path

from dev import UnavailableError, exclusively
from dev.processes import CommandError, run

CNI_PLUGINS = Path("/usr/lib/cni")

# Debian package -> a program or a file that shows that it, or another build of it, is there.
PACKAGES = {
    "buildah": "buildah",
    "busybox-static": "/usr/share/doc/busybox-static/copyright",
    "containerd": "containerd",
    "containernetworking-plugins": str(CNI_PLUGINS / "bridge"),
    "crun": "crun",
    "debian-archive-keyring": "/usr/share/keyrings/debian-archive-keyring.gpg",
    "iproute2": "ip",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
}
# Tests and benchmarks link the relay outside an image with these.
RELAY_PACKAGES = {
    "gcc": "gcc",
    "libpython3-dev": "/usr/share/doc/libpython3-dev/copyright",
    "python3": "/usr/bin/python3",
    "zlib1g-dev": "/usr/include/zlib.h",
}


def prepare_system() -> None:
    """Check that this machine can run containers, and install what it lacks."""
    if sys.platform != "linux":
        raise UnavailableError("a Kubernetes node needs Linux")
    if os.geteuid() != 0:
        raise UnavailableError("a Kubernetes node needs root")
    try:
        run("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true")
        install_packages(PACKAGES)
    except CommandError as error:
        raise UnavailableError(f"this machine cannot run a Kubernetes node: {error}") from error


def install_packages(packages: dict[str, str]) -> None:
    with exclusively("apt"):
        _install_missing(packages)


def _install_missing(packages: dict[str, str]) -> None:
    missing = [
        name for name, sign in packages.items() if not (shutil.which(sign) or Path("/", sign).is_file())
    ]
    if not missing:
        return
    if not shutil.which("apt-get") or os.geteuid() != 0:
        raise UnavailableError(f"these Debian packages are needed: {', '.join(missing)}")
    print(f"Installing with apt-get: {', '.join(missing)}", flush=True)
    # One unreachable third-party source fails the update, although Debian's own lists have arrived.
    run("apt-get", "update", check=False)
    unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    run("apt-get", "install", "--yes", "--no-remove", "--no-install-recommends", *missing, env=unattended)


if __name__ == "__main__":
    try:
        prepare_system()
    except UnavailableError as error:
        print(f"Some tests will not run: {error}.", file=sys.stderr)
