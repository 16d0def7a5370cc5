"""The agent's life in a pod: it runs until it is told to end, and its last word is a delivery record."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from runtelemetry import logs
from runtelemetry.agent.pipeline.redaction import describe
from runtelemetry.agent.process.agent import Agent
from runtelemetry.contract import names
from runtelemetry.contract.arithmetic import shortened_to
from runtelemetry.contract.record import RECORD_VERSION, DeliveryRecord, SinkRecord
from runtelemetry.contract.settings import Identity, from_environment

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 4096  # the kubelet keeps no more


def serve(
    environment: Mapping[str, str],
    wait_for_end: Callable[[], object],
    termination_log: Path = Path(names.TERMINATION_LOG),
) -> None:
    """Return only after `wait_for_end` has, since a sidecar that exits early is restarted in a loop."""

    def report(record: DeliveryRecord) -> None:
        _write_message(termination_log, msgspec.json.encode(shortened_to(MAX_MESSAGE_BYTES, record)))

    logs.configure()
    try:
        settings = from_environment(environment)
        agent = Agent(settings)
        agent.start()
    except Exception as error:
        log.error("Nothing will be sent, because the agent could not start: %s", describe(error))
        report(_failure(environment, error))
        wait_for_end()
        return
    log.info("Watching %s", ", ".join(settings.paths))
    wait_for_end()
    try:
        record = agent.drain(report)
    except Exception:
        log.exception("The last flush failed")
    else:
        log.info("Delivery record: %s", msgspec.json.encode(record).decode())


def _write_message(path: Path, message: bytes) -> None:
    """In place, since the file is a mount; padded, so that a kill before the cut leaves valid JSON."""
    try:
        with path.open("r+b", buffering=0) as file:
            file.write(message.ljust(os.fstat(file.fileno()).st_size))
            file.truncate(len(message))
    except OSError as error:
        log.debug("No termination message: %s", error)


def _failure(environment: Mapping[str, str], error: Exception) -> DeliveryRecord:
    pod, uid = (environment.get(name, "") for name in (names.POD_NAME_VARIABLE, names.POD_UID_VARIABLE))
    sink = SinkRecord("failing", errors=1, last_error=f"The agent could not start: {describe(error)}")
    now = time.time()
    identity = Identity("", "", pod=pod, pod_uid=uid)
    return DeliveryRecord(RECORD_VERSION, identity, now, now, {"events": sink}, final=True)
