"""The way that Google's own endpoints are reached: TLS, and a token from the default credentials."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from dev.processes import run
from runtelemetry.contract import names
from testkit.certificates import self_signed
from testkit.event_files import header, point, write
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.fakes.vertex import PROJECT, FakeVertex
from testkit.manifests import resource

# The token has not expired, so the SDK has no cause to call Google for another.
CREDENTIALS = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "unused") | {
    "type": "authorized_user",
    "token": "the-token",
    "expiry": "2999-01-01T00:00:00Z",
}


class Gate(grpc.GenericRpcHandler):
    """Passes on the calls that carry the token."""

    def __init__(self, channel):
        self._channel = channel

    def service(self, call):
        def forward(request, context):
            metadata = dict(call.invocation_metadata)
            if metadata.get("authorization") != "Bearer the-token":
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "no token")
            routing = [item for item in metadata.items() if item[0].startswith("x-goog-")]
            try:
                return self._channel.unary_unary(call.method)(request, metadata=routing)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.unary_unary_rpc_method_handler(forward)


@contextmanager
def behind_tls(fake, certificate, key):
    with grpc.insecure_channel(fake.address) as channel:
        server = grpc.server(ThreadPoolExecutor(4), handlers=[Gate(channel)])
        port = server.add_secure_port("localhost:0", grpc.ssl_server_credentials([(key, certificate)]))
        server.start()
        yield f"localhost:{port}"
        server.stop(0).wait()


def test_both_google_sinks_deliver(tmp_path):
    certificate, key = self_signed("localhost")
    write(tmp_path / "ca.pem", certificate)
    write(tmp_path / "credentials.json", json.dumps(CREDENTIALS).encode())
    write(tmp_path / "run/events.out.tfevents.1", header(), point(1), point(2))
    write(tmp_path / "run/logs/app.jsonl", b'{"message": "hello"}\n')
    manifest = resource(vertex={"project": PROJECT}, cloudLogging={"project": PROJECT})
    with (
        FakeVertex() as vertex,
        FakeCloudLogging() as logging,
        behind_tls(vertex, certificate, key) as vertex_endpoint,
        behind_tls(logging, certificate, key) as logging_endpoint,
    ):
        environment = os.environ | {
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "credentials.json"),
            "GOOGLE_CLOUD_PROJECT": PROJECT,
            "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(tmp_path / "ca.pem"),
            names.VERTEX_ENDPOINT_VARIABLE: vertex_endpoint,
            names.LOGGING_ENDPOINT_VARIABLE: logging_endpoint,
        }
        command = [sys.executable, "-m", "runtelemetry", "sync", "-f", "-", tmp_path / "run"]
        run(*command, stdin=json.dumps(manifest), env=environment)
        assert [sorted(steps) for steps in vertex.scalars().values()] == [[1, 2]]
        assert [payload["message"] for payload in logging.payloads()] == ["hello"]
