"""Finds out at a pod's start that a destination will not work, long before the trainer's first step."""

from collections.abc import Callable
from contextlib import suppress

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.errors import ThrottledError

PROBE_SECONDS = 10


class EarlyProbe:
    """All ranks have the same identity, so only rank 0 spends quota on it, until it has succeeded once."""

    def __init__(self, context: Context, probe: Callable[[], object]) -> None:
        self._context, self._probe = context, probe
        self._passed = not context.settings.identity.leads_run

    def if_idle(self) -> None:
        """Raises what the probe does. Data is its own probe, and at the end an unused sink has not failed."""
        if not (self._passed or self._context.ledger.totals.written_bytes or self._context.stop.draining):
            with suppress(ThrottledError):  # Only a caller that has been let in is throttled.
                self._probe()
            self._passed = True
