"""The controller's side: answers each check-in with a lease. Pods can tell it again all that it knows."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from runtelemetry.contract.checkin import CHECK_IN_SECONDS, CheckIn, Rates
from runtelemetry.contract.settings import Settings
from runtelemetry.quota import DEFAULT_VERTEX_REQUESTS_PER_MINUTE
from runtelemetry.quota.pool import Pool

LEARNING_SECONDS = 1.5 * CHECK_IN_SECONDS  # by then, every running pod has said what it holds


class Quota(Protocol):
    """An entry of a policy's `quotas`."""

    @property
    def project(self) -> str: ...
    @property
    def region(self) -> str | None: ...
    @property
    def vertex_requests_per_minute(self) -> float | None: ...
    @property
    def logging_bytes_per_minute(self) -> float | None: ...


class _Key(NamedTuple):
    service: str
    project: str
    region: str = ""  # empty for Cloud Logging, where all of a cluster's pods write to one region


class Allocator:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._sure_from = clock() + LEARNING_SECONDS
        self._budgets: dict[_Key, float] = {}
        self._pools: defaultdict[_Key, Pool] = defaultdict(Pool)

    def set_quotas(self, quotas: Iterable[Quota]) -> None:
        """Take the entries of all enforced policies. The strictest wins, and no region means each region."""
        self._budgets = {}
        for quota in quotas:
            for key, budget in (
                (_Key("vertex", quota.project, quota.region or ""), quota.vertex_requests_per_minute),
                (_Key("logging", quota.project), quota.logging_bytes_per_minute),
            ):
                if budget is not None:
                    self._budgets[key] = min(budget, self._budgets.get(key, budget))

    def lease(self, pod_uid: str, settings: Settings, check_in: CheckIn) -> Rates:
        """`settings` come from admission, so a pod cannot choose whose share it draws on."""
        if check_in.record.final:
            self.release(pod_uid)
            return Rates()
        now = self._clock()

        def share(key: _Key, demand: float | None, held: float | None) -> float | None:
            budget = self._budget(key)
            if budget is None:
                return None
            return self._pools[key].lease(
                pod_uid,
                settings.identity.namespace,
                demand=demand or 0,
                held=held or 0,
                budget=budget,
                now=now,
                sure=now >= self._sure_from,
            )

        demand, held = check_in.demand, check_in.held
        requests = size = None
        if vertex := settings.vertex:
            key = _Key("vertex", vertex.project, vertex.region)
            requests = share(key, demand.vertex_requests_per_minute, held.vertex_requests_per_minute)
        if logging := settings.cloud_logging:
            key = _Key("logging", logging.project)
            size = share(key, demand.logging_bytes_per_minute, held.logging_bytes_per_minute)
        return Rates(requests, size)

    def release(self, pod_uid: str) -> None:
        """The pod has ended."""
        for pool in self._pools.values():
            pool.release(pod_uid)

    def _budget(self, key: _Key) -> float | None:
        stated = [self._budgets[each] for each in (key, key._replace(region="")) if each in self._budgets]
        return min(stated, default=DEFAULT_VERTEX_REQUESTS_PER_MINUTE if key.service == "vertex" else None)
