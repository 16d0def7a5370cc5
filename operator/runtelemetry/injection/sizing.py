"""The agent's requests and limits. A job that fits without the agent should fit with it.

So the agent requests nothing, and has no limit that a quota would count. Only the Guaranteed class, a
LimitRange or `agent.resources` makes it ask for more. Its process 1 bounds its memory in every case.
"""

import math
from decimal import Decimal
from typing import NamedTuple

from runtelemetry.api.resource import AgentResources
from runtelemetry.api.values import quantity
from runtelemetry.contract.admission import Notice
from runtelemetry.contract.settings import Settings
from runtelemetry.injection import amounts
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.pods import Json
from runtelemetry.policy import destinations

_MIB = 2**20
_BASE_MIB = 192  # The agent's measured peak with 100,000 files, with room to spare.
_CPU = Decimal("0.25")  # A CPU limit also slows the last flush, so it is well above the average use.
_LEAST_MIB, _MOST_CORES = 48, 32
_NOTHING = Decimal(0)  # As a limit, this means none, and satisfies a quota that demands one.


class Size(NamedTuple):
    resources: Json
    memory_allowance: int  # In bytes. Process 1 restarts an agent that uses more.
    notices: tuple[Notice, ...]

    def requested(self, resource: str) -> Decimal:
        return quantity(self.resources.get("requests", {}).get(resource, 0))


def of_agent(pod: Json, settings: Settings, asked: AgentResources | None, constraints: Constraints) -> Size:
    stated, notices = _sensible(asked)
    extras = sum(each.memory_mib(each.section(settings)) for each in destinations.in_use(settings))
    usual = {"cpu": _CPU, "memory": Decimal((_BASE_MIB + extras) * _MIB)}
    qos_class = amounts.qos_class(pod)
    resources: Json = {"requests": {}, "limits": {}}
    needs, forced = {}, []
    for resource in usual:
        request, limit = (quantity(stated.get(side, {}).get(resource, 0)) for side in resources)
        needs[resource] = max(request, limit or usual[resource])
        chosen = _choose(pod, qos_class, resource, (request, limit), needs[resource], constraints)
        for side, amount in zip(resources, chosen, strict=True):
            if amount is not None:
                resources[side][resource] = _text(resource, amount)
        if (chosen[0] or 0) > request:
            forced.append(f"{resources['requests'][resource]} of {resource}")
    if constraints.bounds("Container", "defaultRequest", "ephemeral-storage"):  # It would be filled in.
        limit = min(constraints.bounds("Container", "default", "ephemeral-storage"), default=_NOTHING)
        least, _ = _within_limit_ranges("ephemeral-storage", _NOTHING, limit, constraints)
        resources["requests"]["ephemeral-storage"] = _text("ephemeral-storage", least)
    notices += (_request_added(forced, qos_class),) if forced else ()
    return Size({side: each for side, each in resources.items() if each}, int(needs["memory"]), notices)


def _sensible(asked: AgentResources | None) -> tuple[Json, tuple[Notice, ...]]:
    """A container with a slip such as 256m of memory could not start, and neither could the trainer."""
    stated, notices = asked.as_json() if asked else {}, []
    for side, by_resource in stated.items():
        for resource, text in list(by_resource.items()):
            amount = quantity(text)
            is_tiny = resource == "memory" and side == "limits" and 0 < amount < _LEAST_MIB * _MIB
            if is_tiny or (resource == "cpu" and amount > _MOST_CORES):
                del by_resource[resource]
                remedy = (
                    f"write at least {_LEAST_MIB}Mi" if is_tiny else "write cores, or millicores as in 100m"
                )
                message = f"agent.resources.{side}.{resource} is {text}, which cannot work and is ignored"
                notices.append(Notice("ResourcesIgnored", f"{message}; {remedy}"))
    return stated, tuple(notices)


def _choose(
    pod: Json,
    qos_class: str,
    resource: str,
    stated: tuple[Decimal, Decimal],
    need: Decimal,
    constraints: Constraints,
) -> tuple[Decimal | None, Decimal | None]:
    """A request and a limit, where None leaves one unset. `stated` has zeros for what the user left open."""
    pod_request, pod_limit = (amounts.pod_level(pod, side, resource) for side in ("requests", "limits"))
    if pod_request is not None or pod_limit is not None:
        if not constraints.limit_ranges:
            return None, None  # The agent shares the pod's own allowance.
        # Unset amounts would get the LimitRange's defaults.
        return _within_limit_ranges(resource, _NOTHING, min(need, pod_limit or need), constraints)
    request, stated_limit = stated
    if qos_class == "Guaranteed":
        return _within_limit_ranges(resource, need, need, constraints)
    if stated_limit or constraints.is_bounded("Container", resource):
        return _within_limit_ranges(resource, request, need, constraints)
    if constraints.adds_up_limits(resource):
        return request, _NOTHING
    if qos_class == "BestEffort":  # Any limit would change the class.
        return request, None
    if resource == "memory":
        # Process 1 acts at `need`. The gap keeps even a sudden burst from the kernel's OOM killer.
        return request, 2 * need
    has_limits = all(amounts.of_container(each, "limits", "cpu") for each in pod["spec"]["containers"])
    return request, need if has_limits else None


def _within_limit_ranges(
    resource: str, request: Decimal, limit: Decimal, constraints: Constraints
) -> tuple[Decimal, Decimal]:
    def clamp(amount: Decimal) -> Decimal:
        at_least = max([amount, *constraints.bounds("Container", "min", resource)])
        return min([at_least, *constraints.bounds("Container", "max", resource)])

    ratios = constraints.bounds("Container", "maxLimitRequestRatio", resource)
    return clamp(max([request, *(clamp(limit) / ratio for ratio in ratios)])), clamp(limit)


def _request_added(forced: list[str], qos_class: str) -> Notice:
    cause = "to keep it Guaranteed" if qos_class == "Guaranteed" else "as a LimitRange demands"
    message = (
        f"the agent adds a request of {' and '.join(forced)} to each pod, {cause};"
        " a queue counts only the template, so leave that much room on nodes and in quotas"
    )
    return Notice("RequestAdded", message)


def lack_of_room(pod: Json, added: Json, constraints: Constraints, job: Json | None) -> str | None:
    """What would refuse the pod, or the rest of its Job, only because of the agent."""
    for side, by_resource in added.items():
        for resource, text in by_resource.items():
            if not (extra := quantity(text)):
                continue
            without = amounts.of_pod(pod, side, resource)
            if amounts.pod_level(pod, side, resource) is not None:
                if side == "requests" and amounts.of_containers(pod, side, resource) + extra > without:
                    return f"the pod's own {resource} request has no room for {text} more"
                continue
            if any(without <= most < without + extra for most in constraints.bounds("Pod", "max", resource)):
                return f"a LimitRange's maximum for a pod has no room for {text} more {resource}"
            for name, size, room in constraints.quota_room(pod, side, resource):
                count = _most_pods_to_come(job, without, size, room)
                # A pod that waits for room must be able to get it once the others have ended.
                never_fits = without <= size < without + extra
                if never_fits or without * count <= room < (without + extra) * count:
                    return f"ResourceQuota {name} has no room for {text} more {side}.{resource} a pod"
    return None


def _most_pods_to_come(job: Json | None, each: Decimal, size: Decimal, room: Decimal) -> int:
    """How many of the Job's pods, this one included, may still need the quota's room.

    A Job's status lags behind the pods that it creates. But if it fits, no more are to come than have room.
    """
    wanted: int = job["spec"].get("parallelism", 1) if job else 1
    if job is None:
        return 1
    at_once = min(wanted, int(size // each)) if each else wanted  # A larger Job runs in turns.
    missing: int = at_once - job.get("status", {}).get("active", 0)
    return max(1, min(missing, int(room // each) if each else missing))


def _text(resource: str, amount: Decimal) -> str:
    """As the API server would write it back."""
    if resource == "cpu":
        return str(int(amount)) if amount % 1 == 0 else f"{math.ceil(amount * 1000)}m"
    for unit, size in (("Gi", 2**30), ("Mi", _MIB)):
        if amount and amount % size == 0:
            return f"{int(amount / size)}{unit}"
    return str(math.ceil(amount))
