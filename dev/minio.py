"""A real S3 server with nothing in it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.request import urlopen

from dev.processes import background, free_port
from dev.s3 import S3Server
from dev.tools import tool


class Minio(S3Server):
    pass


@contextmanager
def running_minio(
    host: str = "127.0.0.1", port: int | None = None, folder: Path | None = None
) -> Iterator[Minio]:
    """It ends by SIGKILL. Data in a given `folder` outlasts it."""
    address = f"{host}:{port or free_port()}"
    minio = Minio(f"http://{address}")
    settings = {
        "MINIO_ROOT_USER": minio.access_key,
        "MINIO_ROOT_PASSWORD": minio.secret_key,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",  # else it asks its makers for a newer release
        "MINIO_CI_CD": "on",  # small buffers, and the root disk will do
    }
    with (
        nullcontext(folder) if folder else tempfile.TemporaryDirectory(prefix="minio-") as folder,
        background(
            [tool("minio"), "server", "--address", address, "--certs-dir", folder, Path(folder, "data")],
            log=Path(folder, "minio.log"),
            ready=lambda: urlopen(f"{minio.endpoint}/minio/health/cluster", timeout=10).close() is None,
            env=os.environ | settings,
        ),
    ):
        yield minio
