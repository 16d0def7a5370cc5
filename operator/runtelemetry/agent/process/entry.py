"""The entry point of the agent's container. Each function imports for itself, to keep process 1 small."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from runtelemetry.contract.record import DeliveryRecord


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
    from runtelemetry.agent.process.call import post
    from runtelemetry.contract.checkin import CheckIn
    from runtelemetry.contract.settings import from_environment
    from runtelemetry.errors import ServiceError

    if controller := from_environment(os.environ).controller:
        with suppress(OSError, ServiceError):
            post(controller, CheckIn(_restarts()))


def _leave_restarts() -> None:
    """Tell status why there was no last flush, unless an agent got far enough to leave its own record."""
    from pathlib import Path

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

    count, cause = os.environ[names.RESTARTS_VARIABLE], os.environ[names.LAST_RESTART_VARIABLE]
    now = time.time()
    return DeliveryRecord(
        RECORD_VERSION, Identity("", ""), now, now, {}, restarts=int(count), last_restart=cause
    )
