"""The pace at which statuses are written, whatever their kind."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.retry import API_FAILURES

log = logging.getLogger(__name__)

URGENT_SECONDS = 2  # The least time between two writes of one status.
ROUTINE_SECONDS = 20  # The pace for counters, and for what only the passing of time reveals.
FRESH_SECONDS = 8  # A run's summary serves both its TrainingRun and its RunTelemetry for this long.
_WRITERS = 16

T = TypeVar("T")


async def write_forever(
    due: Callable[[], Iterable[T]],
    write: Callable[[T], Awaitable[bool]],
    retry: Callable[[T, float], None],
    metrics: Metrics,
    per_second: float,
) -> None:
    """`write` returns whether it made a request. After a failure, `retry` is told how long to hold back."""

    async def work_through(waiting: Iterator[T]) -> None:
        for each in waiting:
            began = time.monotonic()
            try:
                wrote = await write(each)
            except Exception as error:  # One object's fault must not stop the others.
                wrote, expected = True, isinstance(error, API_FAILURES)
                retry(each, 0 if expected else ROUTINE_SECONDS)
                metrics.status_writes.labels("failed").inc()
                log.warning("could not report on %s: %r", each, error, exc_info=not expected)
            await asyncio.sleep(began + _WRITERS / per_second - time.monotonic() if wrote else 0)

    while True:
        waiting = iter(due())
        await asyncio.gather(*(work_through(waiting) for _ in range(_WRITERS)))
        await asyncio.sleep(0.25)
