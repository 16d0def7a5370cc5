"""Somebody else's reading of GCS's API, to hold beside our own fake. It ignores preconditions."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from dev.processes import background, free_port


@contextmanager
def running_gcs_emulator(bucket: str) -> Iterator[str]:
    """Yields the endpoint of a server that has this one bucket."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    options = ["--host=127.0.0.1", f"--port={port}", "--in-memory", f"--default-bucket={bucket}"]
    with (
        tempfile.TemporaryDirectory(prefix="gcs-emulator-") as folder,
        background(
            [sys.executable, "-m", "gcp_storage_emulator", "start", *options],
            log=Path(folder, "log"),
            ready=lambda: urlopen(endpoint, timeout=10).close() is None,
            cwd=folder,
        ),
    ):
        yield endpoint
