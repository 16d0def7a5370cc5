"""One quota, divided evenly between namespaces and then between their pods, up to what each one wants."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

IDLE_PART = 0.05  # spread over all pods, so that one whose first data arrives need not wait for a check-in
UNSURE_PART = 0.1  # all that is newly leased while pods may hold leases that we have not heard of
SILENT_SECONDS = 600  # after this, a pod that we never saw end is taken to be gone
REBALANCES_PER_ROUND = 16  # dividing anew at every check-in would cost the square of the number of pods


@dataclass(slots=True)
class _Claim:
    namespace: str
    demand: float
    lease: float
    seen_at: float


def fair_level(demands: Iterable[float], budget: float) -> float:
    """The highest cap at which the capped demands fit in the budget."""
    ordered = sorted(demands)
    for served, demand in enumerate(ordered):
        level = budget / (len(ordered) - served)
        if demand > level:
            return level
        budget -= demand
    return math.inf


class Pool:
    def __init__(self) -> None:
        self._claims: dict[str, _Claim] = {}
        self._leased = 0.0
        self._leased_unsure = 0.0
        self._pod_caps: dict[str, float] = {}
        self._namespace_cap = math.inf
        self._stale_calls = 0

    def lease(
        self, pod: str, namespace: str, *, demand: float, held: float, budget: float, now: float, sure: bool
    ) -> float:
        """A pod gets more only once others were told to use less, so leases never exceed the budget."""
        previous = self._claims.get(pod)
        before = previous.lease if previous else min(max(held, 0), budget)
        self.release(pod)
        claim = self._claims[pod] = _Claim(namespace, min(max(demand, 0), budget), 0, now)
        self._stale_calls += 1
        if self._stale_calls * REBALANCES_PER_ROUND >= len(self._claims):
            self._rebalance(budget, now)
        cap = self._pod_caps.get(
            namespace, self._namespace_cap
        )  # A new namespace waits for the next division.
        lease = min(self._wanted(claim, budget), cap, max(0, budget - self._leased))
        if not sure:
            lease = min(lease, before + max(0, budget * UNSURE_PART - self._leased_unsure))
            self._leased_unsure += max(0, lease - before)
        claim.lease = lease
        self._leased += lease
        return lease

    def release(self, pod: str) -> None:
        if claim := self._claims.pop(pod, None):
            self._leased -= claim.lease

    def _wanted(self, claim: _Claim, budget: float) -> float:
        return max(claim.demand, budget * IDLE_PART / len(self._claims))

    def _rebalance(self, budget: float, now: float) -> None:
        for pod in [pod for pod, claim in self._claims.items() if now - claim.seen_at > SILENT_SECONDS]:
            self.release(pod)
        wanted = defaultdict(list)
        for claim in self._claims.values():
            wanted[claim.namespace].append(self._wanted(claim, budget))
        cap = self._namespace_cap = fair_level(map(sum, wanted.values()), budget)
        self._pod_caps = {namespace: fair_level(pods, cap) for namespace, pods in wanted.items()}
        self._stale_calls = 0
