"""Which pod a check-in comes from, by the API server's word."""

import asyncio
import hashlib
import random
import time
from collections import OrderedDict
from typing import NamedTuple

from runtelemetry.contract import names
from runtelemetry.kube import Api

_REVIEWS_PATH = "/apis/authentication.k8s.io/v1/tokenreviews"
_POD_NAME = "authentication.kubernetes.io/pod-name"
_POD_UID = "authentication.kubernetes.io/pod-uid"
# A token is bound to one pod for life, and a deleted pod is soon forgotten, so an answer stays true for long.
_TRUSTED_SECONDS = 600
_REFUSED_SECONDS = 10
_MOST_ANSWERS = 50_000
# After a restart every pod needs a review. Queueing them all would hold their connections, and status too.
_MOST_AT_ONCE = 64


class BusyError(Exception):
    """Too many reviews are under way."""


class Caller(NamedTuple):
    namespace: str
    name: str
    uid: str


class _Answer(NamedTuple):
    caller: Caller | None
    until: float


class Tokens:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._reviewing = asyncio.Semaphore(_MOST_AT_ONCE)
        self._answers: OrderedDict[bytes, _Answer] = OrderedDict()

    async def caller(self, token: str) -> Caller | None:
        """The pod that the token is bound to; None if it is invalid, unbound or meant for someone else."""
        digest = hashlib.sha256(token.encode()).digest()
        answer = self._answers.get(digest)
        if answer is None or answer.until < time.monotonic():
            if self._reviewing.locked():
                raise BusyError
            async with self._reviewing:
                caller = await self._review(token)
            # The expiries are spread out, or the reviews that followed a restart would come back together.
            keep = _TRUSTED_SECONDS * random.uniform(0.5, 1) if caller else _REFUSED_SECONDS
            answer = _Answer(caller, time.monotonic() + keep)
            self._remember(digest, answer)
        return answer.caller

    def _remember(self, digest: bytes, answer: _Answer) -> None:
        self._answers[digest] = answer
        self._answers.move_to_end(digest)
        now = time.monotonic()
        while len(self._answers) > _MOST_ANSWERS or next(iter(self._answers.values())).until < now:
            self._answers.popitem(last=False)

    async def _review(self, token: str) -> Caller | None:
        review = await self._api.create(
            _REVIEWS_PATH,
            {
                "apiVersion": "authentication.k8s.io/v1",
                "kind": "TokenReview",
                "spec": {"token": token, "audiences": [names.TOKEN_AUDIENCE]},
            },
        )
        status = review["status"]
        if not status.get("authenticated") or names.TOKEN_AUDIENCE not in status.get("audiences", ()):
            return None
        extra = status["user"].get("extra", {})
        if _POD_UID not in extra:
            return None
        _system, _serviceaccount, namespace, _account = status["user"]["username"].split(":")
        return Caller(namespace, extra[_POD_NAME][0], extra[_POD_UID][0])
