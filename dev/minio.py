"""A real S3 server with nothing in it."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.request import urlopen

import boto3

from dev.environment import NO_METADATA, S3_CREDENTIALS
from dev.processes import background, free_port
from dev.tools import tool


@dataclass(frozen=True)
class Minio:
    endpoint: str
    access_key: str = S3_CREDENTIALS["AWS_ACCESS_KEY_ID"]
    secret_key: str = S3_CREDENTIALS["AWS_SECRET_ACCESS_KEY"]

    @property
    def environment(self) -> dict[str, str]:
        """What boto3, and TensorBoard through it, need to find this server."""
        endpoints = dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT"), self.endpoint)
        return NO_METADATA | S3_CREDENTIALS | endpoints

    @cached_property
    def client(self):
        return boto3.Session(self.access_key, self.secret_key).client(
            "s3", endpoint_url=self.endpoint, region_name=S3_CREDENTIALS["AWS_DEFAULT_REGION"]
        )

    def new_bucket(self) -> str:
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name

    def sizes(self, bucket: str, prefix: str = "") -> dict[str, int]:
        """Every key below a prefix, with its size."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {entry["Key"]: entry["Size"] for page in pages for entry in page.get("Contents", ())}

    def read(self, bucket: str, key: str) -> bytes:
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()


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
