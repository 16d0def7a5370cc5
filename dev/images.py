"""Container images, built with buildah and no registry. `python -m dev.images` warms the layer cache."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from dev import CACHE, REPOSITORY, UnavailableError, exclusively
from dev.processes import run
from dev.system import RELAY_PACKAGES, install_packages, prepare_system
from runtelemetry.relay import launch

BUSYBOX = "localhost/busybox:1"
PAUSE = "localhost/pause:1"
PYTHON = "localhost/python:3.11"  # stands in for the Dockerfile's public base
DEBIAN = "localhost/debian:bookworm"  # stands in for the public image in which the relay is linked
PRODUCT = "localhost/runtelemetry"

_STORE = CACHE / "images"
_BUILDAH = ("buildah", f"--root={_STORE}/root", f"--runroot={_STORE}/run", "--storage-driver=overlay")
_TRUST = "/etc/ssl/certs/ca-certificates.crt"


def build_product() -> str:
    """Build the Dockerfile. The tag follows the content, so a changed image is always rolled out."""
    prepare_system()
    _from_scratch(PYTHON, _unpack_debian)
    _from_scratch(DEBIAN, _install_debian, "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin")
    with exclusively("images"), tempfile.NamedTemporaryFile("r") as id_file:
        options = ["--layers", "--pull-never", "--isolation=chroot", f"--iidfile={id_file.name}"]
        # The host's trust store is lent to pip, for networks that inspect TLS.
        options += [f"--volume={_TRUST}:{_TRUST}:ro", f"--build-arg=BASE={PYTHON}"]
        options += [f"--build-arg=BUILDER={DEBIAN}"]
        run(*_BUILDAH, "build", *options, REPOSITORY)
        image_id = Path(id_file.name).read_text().removeprefix("sha256:")
        name = f"{PRODUCT}:{image_id[:12]}"
        run(*_BUILDAH, "tag", image_id, name)
    return name


def build_small_images() -> tuple[str, ...]:
    _from_scratch(BUSYBOX, _unpack_busybox)
    _from_scratch(PAUSE, _unpack_busybox, '--entrypoint=["sh", "-c", "trap exit TERM; sleep inf & wait"]')
    return BUSYBOX, PAUSE


def build_relay(folder: Path) -> Path:
    """The relay's static program, built as in the Dockerfile but with this machine's own packages."""
    install_packages(RELAY_PACKAGES)
    program = folder / launch.PROGRAM
    source = {"PATH": os.defpath, "PYTHONPATH": str(REPOSITORY / "operator")}
    run("/usr/bin/python3", "-B", "-m", "runtelemetry.relay.build", program, env=source)
    return program


def export(name: str, archive: Path) -> None:
    run(*_BUILDAH, "push", name, f"docker-archive:{archive}:{name}")


def _from_scratch(name: str, fill: Callable[[Path], None], *settings: str) -> None:
    with exclusively(fill.__name__):
        if run(*_BUILDAH, "inspect", "--type=image", name, check=False).returncode == 0:
            return
        container = run(*_BUILDAH, "from", "scratch").stdout.strip()
        fill(Path(run(*_BUILDAH, "mount", container).stdout.strip()))
        run(*_BUILDAH, "config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", *settings, container)
        run(*_BUILDAH, "commit", "--rm", container, name)


def _unpack_busybox(root: Path) -> None:
    (root / "bin").mkdir()
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    shutil.copy("/bin/busybox", root / "bin")
    run("chroot", root, "/bin/busybox", "--install", "-s", "/bin")


def _unpack_debian(root: Path) -> None:
    # Unpacking alone is several times faster than installing, and is all that Python needs.
    packages = "base-files,bash,coreutils,dash,libstdc++6,python-is-python3,python3-venv"
    run("mmdebstrap", "--variant=extract", f"--include={packages}", "bookworm", root)


def _install_debian(root: Path) -> None:
    run("mmdebstrap", "--variant=apt", "bookworm", root)


if __name__ == "__main__":
    try:
        print(build_product(), *build_small_images())
    except UnavailableError as error:
        print(f"No image was built: {error}", file=sys.stderr)
