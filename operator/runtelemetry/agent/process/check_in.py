"""Posts the delivery record to the controller, and brings back its reply. The agent works without either."""

import random
from collections.abc import Callable

from runtelemetry.agent.pipeline.stop import Clock, Stop
from runtelemetry.agent.process.call import post
from runtelemetry.agent.process.reporting import health
from runtelemetry.contract.arithmetic import shortened_to
from runtelemetry.contract.checkin import CHECK_IN_SECONDS, MAX_CHECK_IN_BYTES, CheckIn, Reply
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Settings
from runtelemetry.quota.allowance import Allowance

SHORTEST_PAUSE_SECONDS = 1
AWAITING_INSTANCE_SECONDS = 5
AWAITING_EXIT_SECONDS = 0.25


class CheckIns:
    def __init__(
        self,
        settings: Settings,
        allowance: Allowance,
        clock: Clock,
        stop: Stop,
        record: Callable[[], DeliveryRecord],
        apply: Callable[[Reply], None],
        awaits_exit: Callable[[], bool],
    ) -> None:
        assert settings.controller
        self._controller, self._vertex = settings.controller, settings.vertex
        self._allowance, self._clock, self._stop = allowance, clock, stop
        self._record, self._apply, self._awaits_exit = record, apply, awaits_exit
        self._reported: object = None
        self._earliest = self._latest = 0.0

    def flush(self) -> float:
        record = self._record()
        news = (health(record), record.final, self._stop.draining)
        now = self._clock.now()
        due = self._latest if news == self._reported else self._earliest
        if now < due and not (record.final or self._awaits_exit()):
            return due - now
        allowance = self._allowance
        fitted = shortened_to(MAX_CHECK_IN_BYTES - 1024, record)  # That leaves room for the rates.
        reply = post(self._controller, CheckIn(fitted, allowance.demand(), allowance.held()))
        self._apply(reply)
        pause = self._pause_after(reply)
        self._reported, self._earliest, self._latest = news, now + SHORTEST_PAUSE_SECONDS, now + pause
        return AWAITING_EXIT_SECONDS if self._awaits_exit() else pause

    def _pause_after(self, reply: Reply) -> float:
        vertex = self._vertex
        pause = min(reply.next_seconds, 10 * CHECK_IN_SECONDS)
        if vertex and not (vertex.tensorboard or reply.tensorboard):
            pause = 0 if self._stop.draining else min(pause, AWAITING_INSTANCE_SECONDS)
        # The pods of a job start together, and should not call together for ever.
        return max(SHORTEST_PAUSE_SECONDS, pause * random.uniform(0.9, 1))
