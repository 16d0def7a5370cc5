"""Requests to Vertex AI that keep to the pod's share of the quota, and are repeated when that may help."""

import random
import re
from typing import Any

import grpc

from runtelemetry.agent.context import Context
from runtelemetry.google_api import Failure, describe, failure_of
from runtelemetry.vertex.api import Api, request

ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.1
_TOO_LARGE = re.compile(r"larger than max|too large|size exceeds", re.IGNORECASE)


class VertexError(Exception):
    """The data is kept, and the next flush tries again."""


class GoneError(VertexError):
    """The instance, or something that we made in it, has been deleted."""


class RejectedError(VertexError):
    """This very request will never succeed."""


class DuplicateError(RejectedError):
    pass


class TooLargeError(RejectedError):
    pass


class Calls:
    def __init__(self, api: Api, context: Context) -> None:
        self._api = api
        self._limiter = context.allowance.vertex_requests
        self._stop = context.stop
        self._tally = context.tally

    def call(self, method: str, **fields: Any) -> Any:
        return self.send(method, request(method, **fields))

    def send(self, method: str, body: Any) -> Any:
        failures = 0
        while True:
            self._wait_for_turn()
            try:
                reply = self._api.send(method, body)
            except grpc.RpcError as error:
                failures += 1
                self._prepare_retry(error, failures)
            else:
                self._limiter.accepted()
                self._tally.progressed()
                return reply

    def _wait_for_turn(self) -> None:
        self._stop.check()
        while delay := self._limiter.delay():
            self._stop.sleep(min(delay, 0.5))
            self._tally.progressed()
        self._limiter.spend()

    def _prepare_retry(self, error: grpc.RpcError, failures: int) -> None:
        failure, ours = failure_of(error), _translate(error)
        if isinstance(ours, GoneError | RejectedError) or failure is Failure.DENIED:
            raise ours from error
        if failure is Failure.QUOTA:
            self._limiter.exhausted()
        if failures == ATTEMPTS:
            raise ours from error
        self._tally.failed(ours)
        self._stop.sleep(FIRST_PAUSE_SECONDS * random.uniform(0, 2**failures))


def _translate(error: grpc.RpcError) -> VertexError:
    text, failure = describe(error), failure_of(error)
    if error.code() is grpc.StatusCode.NOT_FOUND:
        return GoneError(text)
    # Google reports some duplicates as INVALID_ARGUMENT, and gRPC an oversized message as RESOURCE_EXHAUSTED.
    if error.code() is grpc.StatusCode.ALREADY_EXISTS or "already exist" in (error.details() or ""):
        return DuplicateError(text)
    if failure in (Failure.INVALID, Failure.QUOTA) and _TOO_LARGE.search(text):
        return TooLargeError(text)
    if failure is Failure.INVALID:
        return RejectedError(text)
    if failure is Failure.DENIED:
        return VertexError(f"the pod's identity needs roles/aiplatform.user, and the API enabled. {text}")
    return VertexError(text)
