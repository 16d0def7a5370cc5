"""A real SeaweedFS with nothing in it: a master, a volume server, a filer and the S3 gateway."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from dev.processes import background, free_port, wait_for
from dev.s3 import GUEST, GUEST_SECRET, S3Server
from dev.tools import tool

_SETTINGS = (
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    "-master.telemetry=false",
    "-master.peers=none",  # so that it waits for no election
    "-master.volumeSizeLimitMB=256",
    "-volume.max=10000",  # each bucket takes volumes of its own
    "-volume.minFreeSpace=0",
    "-s3",
    "-s3.port.iceberg=0",
)


@contextmanager
def running_seaweedfs() -> Iterator[S3Server]:
    """It ends by SIGKILL."""
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.{kind}": free_port() for part in parts for kind in ("port", "port.grpc")}
    server = S3Server(f"http://127.0.0.1:{ports['s3.port']}")
    users = [
        _user(server.access_key, server.secret_key, ["Admin", "Read", "List", "Write"]),
        _user(GUEST, GUEST_SECRET, []),
    ]
    with tempfile.TemporaryDirectory(prefix="seaweedfs-") as folder:
        Path(folder, "users.json").write_text(json.dumps({"identities": users}))
        Path(folder, "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        command = [tool("weed"), "server", *_SETTINGS, f"-dir={folder}", "-s3.config=users.json"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
        with background(command, log=Path(folder, "weed.log"), ready=server.listens, cwd=folder):
            # The gateway listens at once, but the master warms up for some 15 seconds.
            wait_for(
                lambda: server.client.put_object(Bucket=server.new_bucket(), Key="ready", Body=b"ready"),
                "SeaweedFS to store an object",
                ignoring=(BotoCoreError, ClientError),
            )
            yield server


def _user(name: str, secret: str, actions: list[str]) -> dict[str, object]:
    return {"name": name, "credentials": [{"accessKey": name, "secretKey": secret}], "actions": actions}
