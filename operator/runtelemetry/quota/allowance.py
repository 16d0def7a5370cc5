"""One pod's limiters: the sinks draw on them, and the check-in keeps them up to date."""

import time
from collections.abc import Callable

from runtelemetry.contract.checkin import Rates, Reply
from runtelemetry.contract.settings import Settings
from runtelemetry.quota import DEFAULT_VERTEX_REQUESTS_PER_MINUTE
from runtelemetry.quota.limiter import Limiter, Terms

MIB = 2**20
CLOSING_SPREAD_SECONDS = 10
VERTEX_REQUESTS = Terms(
    unshared=DEFAULT_VERTEX_REQUESTS_PER_MINUTE, starting=2, opening_balance=6, closing=120
)
LOGGING_BYTES = Terms(starting=MIB / 4, opening_balance=MIB, closing=32 * MIB)


class Allowance:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        vertex, logging = self._vertex, self._logging = settings.vertex, settings.cloud_logging
        self._closing_spread = min(CLOSING_SPREAD_SECONDS, settings.grace_seconds / 3)
        leased = settings.controller is not None
        requests = vertex.requests_per_minute if vertex else None
        size = _per_minute(logging.bytes_per_second) if logging else None
        entries = _per_minute(logging.entries_per_second) if logging else None
        self.vertex_requests = Limiter(VERTEX_REQUESTS, requests, leased=leased, clock=clock)
        self.logging_bytes = Limiter(LOGGING_BYTES, size, leased=leased, clock=clock)
        self.logging_entries = Limiter(Terms(), entries, leased=False, clock=clock)

    def demand(self) -> Rates:
        return Rates(
            self.vertex_requests.demand() if self._vertex else None,
            self.logging_bytes.demand() if self._logging else None,
        )

    def held(self) -> Rates:
        return Rates(self.vertex_requests.lease, self.logging_bytes.lease)

    def apply(self, reply: Reply) -> None:
        lease, limits = reply.lease, reply.limits
        self.vertex_requests.grant(lease.vertex_requests_per_minute, limits.vertex_requests_per_minute)
        self.logging_bytes.grant(lease.logging_bytes_per_minute, _per_minute(limits.logging_bytes_per_second))
        self.logging_entries.grant(None, _per_minute(limits.logging_entries_per_second))

    def close(self) -> None:
        """The last flush may go beyond the lease, but not beyond the pod's own limits."""
        self.vertex_requests.close(self._closing_spread)
        self.logging_bytes.close(self._closing_spread)


def _per_minute(per_second: float | None) -> float | None:
    return None if per_second is None else per_second * 60
