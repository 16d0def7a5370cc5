"""The API server comes and goes, and the controller outlasts it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import aiohttp

from runtelemetry.backoff import Backoff
from runtelemetry.kube import ApiError

log = logging.getLogger(__name__)

API_FAILURES = (ApiError, aiohttp.ClientError, TimeoutError)
_BACKOFF = Backoff(first=0.5, longest=30)
_Result = TypeVar("_Result")


async def persistently(what: str, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
    tries = 0
    while True:
        try:
            return await attempt()
        except API_FAILURES as error:
            tries += 1
            pause = _BACKOFF.pause(tries)
            log.warning("could not %s; trying again in %.1f s: %r", what, pause, error)
        await asyncio.sleep(pause)
