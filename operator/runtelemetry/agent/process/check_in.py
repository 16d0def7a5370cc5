"""Posts the delivery record to the controller, and brings back its reply. The agent works without either."""

import http.client
import random
import socket
import ssl
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import msgspec

from runtelemetry.agent.pipeline.stop import Clock, Stop
from runtelemetry.agent.process.reporting import health
from runtelemetry.contract.arithmetic import shortened_to
from runtelemetry.contract.checkin import CHECK_IN_PATH, CHECK_IN_SECONDS, MAX_CHECK_IN_BYTES, CheckIn, Reply
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Settings
from runtelemetry.errors import ServiceError
from runtelemetry.quota.allowance import Allowance

TIMEOUT_SECONDS = 5
SHORTEST_PAUSE_SECONDS = 1
AWAITING_INSTANCE_SECONDS = 5


class CheckIns:
    def __init__(
        self,
        settings: Settings,
        allowance: Allowance,
        clock: Clock,
        stop: Stop,
        record: Callable[[], DeliveryRecord],
        apply: Callable[[Reply], None],
    ) -> None:
        assert settings.controller
        self._controller, self._vertex = settings.controller, settings.vertex
        self._allowance, self._clock, self._stop, self._record, self._apply = (
            allowance,
            clock,
            stop,
            record,
            apply,
        )
        self._reported: object = None
        self._earliest = self._latest = 0.0

    def flush(self) -> float:
        record = self._record()
        news = (health(record), record.final, self._stop.draining)
        now = self._clock.now()
        due = self._latest if news == self._reported else self._earliest
        if now < due and not record.final:
            return due - now
        allowance = self._allowance
        fitted = shortened_to(MAX_CHECK_IN_BYTES - 1024, record)  # That leaves room for the rates.
        reply = self._post(CheckIn(fitted, allowance.demand(), allowance.held()))
        self._apply(reply)
        pause = self._pause_after(reply)
        self._reported, self._earliest, self._latest = news, now + SHORTEST_PAUSE_SECONDS, now + pause
        return pause

    def _pause_after(self, reply: Reply) -> float:
        vertex = self._vertex
        pause = min(reply.next_seconds, 10 * CHECK_IN_SECONDS)
        if vertex and not (vertex.tensorboard or reply.tensorboard):
            pause = 0 if self._stop.draining else min(pause, AWAITING_INSTANCE_SECONDS)
        # The pods of a job start together, and should not call together for ever.
        return max(SHORTEST_PAUSE_SECONDS, pause * random.uniform(0.9, 1))

    def _post(self, check_in: CheckIn) -> Reply:
        controller = self._controller
        token = Path(controller.token_file).read_text().strip()  # The kubelet rotates it.
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection(controller.server_name, controller.port)
        try:
            # By IP address, since the pod may have no cluster DNS; verified against the Service's name.
            with socket.create_connection((controller.host, controller.port), TIMEOUT_SECONDS) as plain:
                connection.sock = self._tls.wrap_socket(plain, server_hostname=controller.server_name)
            connection.request("POST", CHECK_IN_PATH, msgspec.json.encode(check_in), headers)
            response = connection.getresponse()
            body = response.read(MAX_CHECK_IN_BYTES)
        finally:
            connection.close()
        if response.status != http.client.OK:
            raise ServiceError(f"the controller answered {response.status}: {body[:200]!r}")
        return msgspec.json.decode(body, type=Reply)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self._controller.ca_pem)
