"""The agent's requests and limits, chosen so that a pod that was admissible stays so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from runtelemetry.api.resource import AgentResources
from runtelemetry.api.values import quantity
from runtelemetry.contract.settings import Settings
from runtelemetry.injection import pods
from runtelemetry.injection.pods import Json
from runtelemetry.policy import destinations

_MIB = 2**20
_BASE_MIB = 192  # The agent's measured peak with 100,000 files, with room to spare.
_CPU_UNLIMITED = Decimal("0.1")
_CPU_LIMITED = Decimal("0.25")  # a limit also slows the last flush, so it needs more than the average


@dataclass(frozen=True)
class Constraints:
    """The namespace's LimitRanges and ResourceQuotas."""

    limit_ranges: Sequence[Json] = ()
    quotas: Sequence[Json] = ()

    def bounds(self, scope: str, bound: str, resource: str) -> list[Decimal]:
        rules = (rule for each in self.limit_ranges for rule in each["spec"].get("limits") or ())
        return [
            quantity(rule[bound][resource])
            for rule in rules
            if rule["type"] == scope and resource in rule.get(bound, ())
        ]


def agent_resources(
    pod: Json, settings: Settings, asked: AgentResources | None, constraints: Constraints
) -> Json:
    stated = asked.as_json() if asked else {}
    result: Json = {"requests": {}, "limits": {}}
    for resource in ("cpu", "memory"):
        request, limit = _amounts(pod, settings, resource, stated)
        if (
            _pod_level(pod, "requests", resource) is not None
            or _pod_level(pod, "limits", resource) is not None
        ):
            if not constraints.limit_ranges:
                continue  # the agent shares the pod's own allowance, which may have no room for a request
            # Left unset, the LimitRange's defaults would be filled in.
            request = Decimal(0)
            limit = min(filter(None, (limit, _pod_level(pod, "limits", resource))), default=None)
        request, limit = _within_limit_ranges(resource, request, limit, constraints)
        result["requests"][resource] = _text(resource, request)
        if limit is not None:
            result["limits"][resource] = _text(resource, limit)
    return {side: amounts for side, amounts in result.items() if amounts}


def _amounts(pod: Json, settings: Settings, resource: str, stated: Json) -> tuple[Decimal, Decimal | None]:
    # Whatever demands a CPU limit (a quota, the Guaranteed class) has made the pod's containers set one.
    containers = pod["spec"]["containers"]
    limited = resource == "memory" or all(_amount(container, "limits", "cpu") for container in containers)
    usual = _memory(settings) if resource == "memory" else _CPU_LIMITED if limited else _CPU_UNLIMITED
    request, limit = (
        quantity(stated[side][resource]) if resource in stated.get(side, ()) else None
        for side in ("requests", "limits")
    )
    if request is None:
        request = min(usual, limit or usual)
    if limit is None and not limited:
        return request, None
    limit = max(request, limit or usual)
    return (limit if _is_guaranteed(pod) else request), limit


def _memory(settings: Settings) -> Decimal:
    extras = sum(each.memory_mib(each.section(settings)) for each in destinations.in_use(settings))
    return Decimal((_BASE_MIB + extras) * _MIB)


def _within_limit_ranges(
    resource: str, request: Decimal, limit: Decimal | None, constraints: Constraints
) -> tuple[Decimal, Decimal | None]:
    def clamp(amount: Decimal) -> Decimal:
        at_least = max([amount, *constraints.bounds("Container", "min", resource)])
        return min([at_least, *constraints.bounds("Container", "max", resource)])

    if limit is None:
        return clamp(request), None
    ratios = constraints.bounds("Container", "maxLimitRequestRatio", resource)
    return clamp(max([request, *(clamp(limit) / ratio for ratio in ratios)])), clamp(limit)


def lack_of_room(pod: Json, added: Json, constraints: Constraints, pods_to_come: int) -> str | None:
    """What would refuse the pod, or the rest of its Job, only because of the agent."""
    for side, amounts in added.items():
        for resource, text in amounts.items():
            without = _total(pod, side, resource)
            has_pod_level = _pod_level(pod, side, resource) is not None
            extra = Decimal(0) if has_pod_level else quantity(text)
            if (
                has_pod_level
                and side == "requests"
                and _summed(pod, side, resource) + quantity(text) > without
            ):
                return f"the pod's own {resource} request has no room for {text} more"
            if any(without <= most < without + extra for most in constraints.bounds("Pod", "max", resource)):
                return f"a LimitRange's maximum for a pod has no room for {text} more {resource}"
            for name, room in _quota_room(constraints, side, resource):
                if any(without * count <= room < (without + extra) * count for count in (1, pods_to_come)):
                    return f"ResourceQuota {name} has no room for {text} more {side}.{resource} a pod"
    return None


def _quota_room(constraints: Constraints, side: str, resource: str) -> list[tuple[str, Decimal]]:
    keys = (f"{side}.{resource}", *[resource] * (side == "requests"))
    return [
        (
            quota["metadata"]["name"],
            quantity(hard) - quantity(quota.get("status", {}).get("used", {}).get(key, 0)),
        )
        for quota in constraints.quotas
        if not (quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"))
        for key, hard in quota["spec"].get("hard", {}).items()
        if key in keys
    ]


def _amount(container: Json, side: str, resource: str) -> Decimal:
    resources = container.get("resources") or {}
    # A manifest may leave a request to default to its limit.
    return quantity(resources.get(side, {}).get(resource) or resources.get("limits", {}).get(resource, 0))


def _pod_level(pod: Json, side: str, resource: str) -> Decimal | None:
    amount = pod["spec"].get("resources", {}).get(side, {}).get(resource)
    return None if amount is None else quantity(amount)


def _summed(pod: Json, side: str, resource: str) -> Decimal:
    return sum(
        (_amount(container, side, resource) for container in pods.long_running_containers(pod)), Decimal(0)
    )


def _total(pod: Json, side: str, resource: str) -> Decimal:
    return _pod_level(pod, side, resource) or _summed(pod, side, resource)


def _is_guaranteed(pod: Json) -> bool:
    return all(
        0 < _amount(container, "limits", resource) == _amount(container, "requests", resource)
        for container in (*pod["spec"]["containers"], *pod["spec"]["initContainers"])
        for resource in ("cpu", "memory")
    )


def _text(resource: str, amount: Decimal) -> str:
    """As the API server would write it back."""
    if resource == "cpu":
        return str(int(amount)) if amount % 1 == 0 else f"{math.ceil(amount * 1000)}m"
    for unit, size in (("Gi", 2**30), ("Mi", _MIB)):
        if amount and amount % size == 0:
            return f"{int(amount / size)}{unit}"
    return str(math.ceil(amount))
