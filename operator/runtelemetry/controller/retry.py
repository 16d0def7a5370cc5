"""The API server comes and goes, and the controller outlasts it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import aiohttp

from runtelemetry.kube import ApiError

log = logging.getLogger(__name__)

API_FAILURES = (ApiError, aiohttp.ClientError, TimeoutError)
_LONGEST_PAUSE_SECONDS = 30
_Result = TypeVar("_Result")


async def persistently(what: str, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
    pause = 0.5
    while True:
        try:
            return await attempt()
        except API_FAILURES as error:
            log.warning("could not %s; trying again in %g s: %r", what, pause, error)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
