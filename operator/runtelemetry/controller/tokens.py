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
# A token is bound to one pod for life, and a deleted pod is soon forgotten, so a verdict keeps well.
_TRUSTED_SECONDS = 600
_REFUSED_SECONDS = 10
_MOST_VERDICTS = 50_000
# After a restart every pod needs a review. Queueing them all would hold their connections, and status too.
_MOST_AT_ONCE = 64


class BusyError(Exception):
    """Too many reviews are under way."""


class Speaker(NamedTuple):
    namespace: str
    name: str
    uid: str


class _Verdict(NamedTuple):
    speaker: Speaker | None
    until: float


class Tokens:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._reviewing = asyncio.Semaphore(_MOST_AT_ONCE)
        self._verdicts: OrderedDict[bytes, _Verdict] = OrderedDict()

    async def speaker(self, token: str) -> Speaker | None:
        """The pod that the token is bound to; None if it is invalid, unbound or meant for someone else."""
        digest = hashlib.sha256(token.encode()).digest()
        verdict = self._verdicts.get(digest)
        if verdict is None or verdict.until < time.monotonic():
            if self._reviewing.locked():
                raise BusyError
            async with self._reviewing:
                speaker = await self._review(token)
            # Spread out, or the reviews that followed a restart would come back together.
            keep = _TRUSTED_SECONDS * random.uniform(0.5, 1) if speaker else _REFUSED_SECONDS
            verdict = _Verdict(speaker, time.monotonic() + keep)
            self._remember(digest, verdict)
        return verdict.speaker

    def _remember(self, digest: bytes, verdict: _Verdict) -> None:
        self._verdicts[digest] = verdict
        self._verdicts.move_to_end(digest)
        now = time.monotonic()
        while len(self._verdicts) > _MOST_VERDICTS or next(iter(self._verdicts.values())).until < now:
            self._verdicts.popitem(last=False)

    async def _review(self, token: str) -> Speaker | None:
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
        return Speaker(namespace, extra[_POD_NAME][0], extra[_POD_UID][0])
