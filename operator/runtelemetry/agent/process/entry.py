"""The entry point of the agent's container. Each function imports for itself, to keep process 1 small."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from runtelemetry.contract.record import DeliveryRecord

_CHECK_IN_TIMEOUT_SECONDS = 2


def main() -> NoReturn:
    # Signals are blocked before any other import: a trainer can end before we have started, and the
    # kernel discards a signal to process 1 unless it is blocked or handled.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        from runtelemetry.agent.process.init import Init

        if not Init(_serve, _check_in_restarts).supervise():
            _leave_restarts()
    except BaseException:
        import traceback

        traceback.print_exc()
        signal.sigwait({signal.SIGTERM, signal.SIGINT})
    finally:
        os._exit(0)


def _serve(wait_for_end: Callable[[], object]) -> None:
    from runtelemetry.agent.process.sidecar import serve

    serve(os.environ, wait_for_end)


def _check_in_restarts() -> None:
    """This uses none of the agent's code, which may be the very thing that cannot run."""
    import http.client
    import socket
    import ssl

    import msgspec

    from runtelemetry.contract.checkin import CHECK_IN_PATH, CheckIn
    from runtelemetry.contract.settings import from_environment

    if controller := from_environment(os.environ).controller:
        tls = ssl.create_default_context(cadata=controller.ca_pem)
        address = controller.host, controller.port
        with suppress(OSError), socket.create_connection(address, _CHECK_IN_TIMEOUT_SECONDS) as plain:
            connection = http.client.HTTPConnection(controller.server_name, controller.port)
            connection.sock = tls.wrap_socket(plain, server_hostname=controller.server_name)
            headers = {"Authorization": f"Bearer {Path(controller.token_file).read_text().strip()}"}
            connection.request("POST", CHECK_IN_PATH, msgspec.json.encode(CheckIn(_restarts())), headers)
            connection.getresponse()


def _leave_restarts() -> None:
    """Tell status why there was no last flush, unless an agent got far enough to leave its own record."""
    import msgspec

    from runtelemetry.contract.names import TERMINATION_LOG

    with suppress(OSError), Path(TERMINATION_LOG).open("r+b") as file:
        if not file.read(1):
            file.write(msgspec.json.encode(_restarts()))


def _restarts() -> "DeliveryRecord":
    """A record with no sinks, which the controller takes as news of the restarts alone."""
    import time

    from runtelemetry.contract import names
    from runtelemetry.contract.record import RECORD_VERSION, DeliveryRecord
    from runtelemetry.contract.settings import Identity

    now, count, cause = (
        time.time(),
        os.environ[names.RESTARTS_VARIABLE],
        os.environ[names.LAST_RESTART_VARIABLE],
    )
    return DeliveryRecord(
        RECORD_VERSION, Identity("", ""), now, now, {}, restarts=int(count), last_restart=cause
    )
