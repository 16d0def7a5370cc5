"""The destinations of a schedule: several kinds of bucket, and the two Google fakes."""

import os
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest import mock

from dev.minio import Minio
from runtelemetry.backoff import Backoff
from runtelemetry.contract import names
from runtelemetry.stores import gcs, s3_writer
from testkit.buckets import NO_VERSION_DELETES, limited_credentials, versioned_bucket
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.fakes.gcs import running_gcs
from testkit.fakes.s3 import imitating
from testkit.fakes.vertex import FakeVertex
from testkit.proxy import proxying

KINDS = ("folder", "gcs", "s3", "s3-versioned", "s3-keeps-versions", "s3-write-only")


@dataclass
class Bucket:
    url: str
    endpoint: str = ""  # The judge's way in. The agent goes through the proxy.
    proxy: object = None
    credentials: dict = field(default_factory=dict)
    remembers: bool = True  # Whether it can tell another pod what was sent.


@dataclass
class Google:
    vertex: FakeVertex
    logging: FakeCloudLogging
    tensorboard: str


class Servers:
    """Only MinIO hands out limited credentials. With `quirks`, each kind of bucket is one of those rules."""

    def __init__(self, s3, stack, quirks):
        self._s3, self._quirks = s3, quirks
        self._gcs = stack.enter_context(running_gcs(seconds_between_writes=0))
        self._gcs_proxy = stack.enter_context(proxying(self._gcs.endpoint))
        self._imitation = stack.enter_context(imitating(s3)) if quirks else None
        self._s3_proxy = stack.enter_context(proxying((self._imitation or s3).endpoint))
        self.kinds = tuple(quirks) or ("s3", "s3-versioned")
        self._credentials = {}
        if isinstance(s3, Minio) and not quirks:
            self.kinds = KINDS
            self._credentials = {
                "s3-keeps-versions": limited_credentials(s3, **NO_VERSION_DELETES),
                "s3-write-only": limited_credentials(s3, allow=["s3:PutObject"]),
            }

    def new_bucket(self, kind, folder):
        if kind == "folder":
            return Bucket(f"file://{folder}/bucket")
        if kind == "gcs":
            return Bucket(f"gs://{self._gcs.new_bucket()}/runs", self._gcs.endpoint, self._gcs_proxy)
        if self._imitation:
            self._imitation.rules[:] = [self._quirks[kind]]
        name = versioned_bucket(self._s3) if "version" in kind else self._s3.new_bucket()
        credentials, remembers = self._credentials.get(kind, {}), kind != "s3-write-only"
        return Bucket(f"s3://{name}/runs", self._s3.endpoint, self._s3_proxy, credentials, remembers)


@contextmanager
def running_google():
    with FakeVertex() as vertex, FakeCloudLogging() as logging:
        endpoints = {
            names.VERTEX_ENDPOINT_VARIABLE: vertex.endpoint,
            names.LOGGING_ENDPOINT_VARIABLE: logging.endpoint,
        }
        with mock.patch.dict(os.environ, endpoints):
            yield Google(vertex, logging, vertex.add_instance())


@contextmanager
def running_servers(s3, quirks=()):
    """The SDKs' own pauses are left out, since they do not go by the agent's clock."""
    with ExitStack() as stack:
        for patch in (
            mock.patch.object(gcs, "SECONDS_BETWEEN_WRITES", 0),
            mock.patch.object(s3_writer, "WAIT_FOR_RIVAL", Backoff(0, 0)),
            mock.patch.dict(
                gcs._BRIEFLY, retry=gcs.DEFAULT_RETRY.with_timeout(0.05).with_delay(initial=0.01)
            ),
            mock.patch("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0),
        ):
            stack.enter_context(patch)
        yield Servers(s3, stack, quirks)
