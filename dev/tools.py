"""Programs from conda-forge, each installed into the cache when it is first asked for."""

import os
import sys

from dev import CACHE, REPOSITORY, UnavailableError, exclusively
from dev.processes import run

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
    "promtool": "prometheus=2.14",
    "rclone": "rclone=1",
}


def tool(name: str, kubernetes: str = KUBERNETES) -> str:
    """The path of a program in PACKAGES."""
    package = PACKAGES[name].format(kubernetes=kubernetes)
    prefix = CACHE / "tools" / package.replace("=", "-")
    installed = prefix / ".installed"
    with exclusively(prefix.name):
        if not installed.exists():
            done = run(sys.executable, "-m", "dev.conda", package, prefix, cwd=REPOSITORY, check=False)
            if done.returncode:
                cause = "".join(done.stderr.strip().splitlines()[-1:])
                raise UnavailableError(f"cannot install {package} from conda-forge: {cause}")
            installed.touch()
    return str(prefix / "bin" / name)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or PACKAGES:
        print(tool(wanted))
