"""One call to the controller. Process 1 makes it too, so it needs none of the agent's other code."""

import http.client
import socket
import ssl
from functools import cache
from pathlib import Path

import msgspec

from runtelemetry.contract.checkin import CHECK_IN_PATH, MAX_CHECK_IN_BYTES, CheckIn, Reply
from runtelemetry.contract.settings import Controller
from runtelemetry.errors import ServiceError

TIMEOUT_SECONDS = 5


def post(controller: Controller, check_in: CheckIn) -> Reply:
    tls = _tls(controller.ca_pem)
    token = Path(controller.token_file).read_text().strip()  # The kubelet rotates it.
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connection = http.client.HTTPConnection(controller.server_name, controller.port)
    try:
        # The pod may have no cluster DNS, so we call by IP address and verify the Service's name.
        with socket.create_connection((controller.host, controller.port), TIMEOUT_SECONDS) as plain:
            connection.sock = tls.wrap_socket(plain, server_hostname=controller.server_name)
        connection.request("POST", CHECK_IN_PATH, msgspec.json.encode(check_in), headers)
        response = connection.getresponse()
        body = response.read(MAX_CHECK_IN_BYTES)
    finally:
        connection.close()
    if response.status != http.client.OK:
        raise ServiceError(f"the controller answered {response.status}: {body[:200]!r}")
    return msgspec.json.decode(body, type=Reply)


@cache
def _tls(ca_pem: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=ca_pem)
