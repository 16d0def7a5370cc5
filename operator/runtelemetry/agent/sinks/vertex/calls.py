"""Requests to Vertex AI that keep to the pod's share of the quota, and are repeated when that may help."""

from typing import Any, ParamSpec, TypeVar

import grpc

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.backoff import Backoff
from runtelemetry.errors import ThrottledError
from runtelemetry.google_api import is_passing, translate
from runtelemetry.vertex.api import Api, request
from runtelemetry.vertex.rpc import Method

P = ParamSpec("P")
R = TypeVar("R")

ATTEMPTS = 6
_RETRY = Backoff(0.2, 4, jitter=1)
GRANT = "the pod's identity needs roles/aiplatform.user, and the API enabled"


class Calls:
    def __init__(self, api: Api, context: Context) -> None:
        self._api, self._context = api, context
        self._limiter = context.allowance.vertex_requests

    def call(self, method: Method[P, R], /, *none: P.args, **fields: P.kwargs) -> R:
        return self.send(method, request(method, *none, **fields))

    def send(self, method: Method[P, R], body: Any) -> R:
        attempt = 0
        while True:
            attempt += 1
            self._wait_for_turn()
            try:
                reply = self._api.send(method, body)
            except grpc.RpcError as error:
                ours = translate(error, GRANT)
                if throttled := isinstance(ours, ThrottledError):
                    self._limiter.exhausted()
                if attempt == ATTEMPTS or not (throttled or is_passing(error)):
                    raise ours from error
                self._context.ledger.failed(ours)
                self._context.stop.sleep(_RETRY.pause(attempt))
            else:
                self._limiter.accepted()
                self._context.ledger.progressed()
                return reply

    def _wait_for_turn(self) -> None:
        self._context.stop.check()
        while delay := self._limiter.delay():
            self._context.stop.sleep(min(max(delay, 0.001), 0.5))
            self._context.ledger.progressed()
        self._limiter.spend()
