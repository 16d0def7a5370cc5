"""One call to the controller. Process 1 makes it too, so it needs none of the agent's other code."""

import http.client
import socket
import ssl
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from runtelemetry.contract.checkin import CHECK_IN_PATH, MAX_CHECK_IN_BYTES, CheckIn, Reply
from runtelemetry.contract.settings import Controller
from runtelemetry.errors import ServiceError

TIMEOUT_SECONDS = 5
_LOOKUP_SECONDS = 2

_moved_to: dict[Controller, str] = {}  # A reinstall gives the controller's Service another address.


def post(controller: Controller, check_in: CheckIn) -> Reply:
    token = Path(controller.token_file).read_text().strip()  # The kubelet rotates it.
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connection = http.client.HTTPConnection(controller.server_name, controller.port)
    try:
        connection.sock = _connect(controller)
        connection.request("POST", CHECK_IN_PATH, msgspec.json.encode(check_in), headers)
        response = connection.getresponse()
        body = response.read(MAX_CHECK_IN_BYTES)
    finally:
        connection.close()
    if response.status != http.client.OK:
        raise ServiceError(f"the controller answered {response.status}: {body[:200]!r}")
    return msgspec.json.decode(body, type=Reply)


def _connect(controller: Controller) -> ssl.SSLSocket:
    """The pod may have no cluster DNS, so the Service's name is looked up only when its address fails."""
    known = _moved_to.get(controller, controller.host)
    try:
        return _connect_to(known, controller)
    except OSError:
        if (found := _look_up(controller.server_name)) in (None, known):
            raise
    _moved_to[controller] = str(found)
    return _connect_to(str(found), controller)


def _connect_to(address: str, controller: Controller) -> ssl.SSLSocket:
    with socket.create_connection((address, controller.port), TIMEOUT_SECONDS) as plain:
        return _tls(controller.ca_pem).wrap_socket(plain, server_hostname=controller.server_name)


def _look_up(name: str) -> str | None:
    """The resolver has no timeout that we can set, and must not hold up the pod's end."""
    found: list[str] = []

    def resolve() -> None:
        with suppress(OSError):
            found.extend(str(each[4][0]) for each in socket.getaddrinfo(name, None))

    thread = threading.Thread(target=resolve, daemon=True)
    thread.start()
    thread.join(_LOOKUP_SECONDS)
    return min(found, default=None)  # The same one each time, if there are several.


@cache
def _tls(ca_pem: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=ca_pem)
