"""What the real S3 servers have in common, once they run."""

import socket
import uuid
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

import boto3

from dev.environment import NO_METADATA, S3_CREDENTIALS

# A second user of Ceph and SeaweedFS, who has no rights until a policy gives some.
GUEST, GUEST_SECRET = "guest", "guest-secret"


@dataclass(frozen=True)
class S3Server:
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

    def listens(self) -> bool:
        """Raises OSError until it does."""
        socket.create_connection(("127.0.0.1", urlsplit(self.endpoint).port)).close()
        return True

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
