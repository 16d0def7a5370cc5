"""Reading the requests and limits of a pod, and what its namespace allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from runtelemetry.api.values import quantity
from runtelemetry.injection import pods
from runtelemetry.injection.pods import Json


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

    def is_bounded(self, scope: str, resource: str) -> bool:
        return any(self.bounds(scope, bound, resource) for bound in ("min", "max", "maxLimitRequestRatio"))

    def adds_up_limits(self, resource: str) -> bool:
        """Whether one more container's limit counts against a sum that the job may have filled."""
        in_quota = any(f"limits.{resource}" in quota["spec"].get("hard", ()) for quota in self.quotas)
        return in_quota or self.is_bounded("Pod", resource)

    def quota_room(self, pod: Json, side: str, resource: str) -> Iterator[tuple[str, Decimal, Decimal]]:
        """The name, the size and the unused part of each quota that counts the pod."""
        keys = (f"{side}.{resource}", *[resource] * (side == "requests"))
        for quota in self.quotas:
            spec, used = quota["spec"], quota.get("status", {}).get("used", {})
            scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or ()]
            scopes += (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
            if all(_is_in_scope(pod, scope) for scope in scopes):
                for key in filter(spec.get("hard", {}).__contains__, keys):
                    size = quantity(spec["hard"][key])
                    yield quota["metadata"]["name"], size, size - quantity(used.get(key, 0))


def _is_in_scope(pod: Json, scope: Json) -> bool:
    """A scope that we do not know is taken to count the pod, which can cost it only its agent."""
    spec, name = pod["spec"], scope["scopeName"]
    if name == "PriorityClass":
        priority, operator = spec.get("priorityClassName"), scope["operator"]
        is_among = priority in scope.get("values", ()) if operator in ("In", "NotIn") else bool(priority)
        return is_among == (operator in ("In", "Exists"))
    if name == "CrossNamespacePodAffinity":
        return _looks_at_other_namespaces(spec.get("affinity"))
    holds = {"Terminating": "activeDeadlineSeconds" in spec, "BestEffort": qos_class(pod) == "BestEffort"}
    return not holds.get(name[3:]) if name.startswith("Not") else holds.get(name, True)


def _looks_at_other_namespaces(affinity: object) -> bool:
    if isinstance(affinity, dict):
        is_such_a_term = affinity.get("namespaces") or "namespaceSelector" in affinity
        return bool(is_such_a_term) or any(map(_looks_at_other_namespaces, affinity.values()))
    return isinstance(affinity, list) and any(map(_looks_at_other_namespaces, affinity))


def of_container(container: Json, side: str, resource: str) -> Decimal:
    resources = container.get("resources") or {}
    # A manifest may leave a request to default to its limit.
    return quantity(resources.get(side, {}).get(resource, resources.get("limits", {}).get(resource, 0)))


def pod_level(pod: Json, side: str, resource: str) -> Decimal | None:
    amount = pod["spec"].get("resources", {}).get(side, {}).get(resource)
    return None if amount is None else quantity(amount)


def of_containers(pod: Json, side: str, resource: str) -> Decimal:
    return sum((of_container(each, side, resource) for each in pods.long_running_containers(pod)), Decimal(0))


def of_pod(pod: Json, side: str, resource: str) -> Decimal:
    return pod_level(pod, side, resource) or of_containers(pod, side, resource)


def qos_class(pod: Json) -> str:
    spec = pod["spec"]
    # Where a pod has resources of its own, they alone decide.
    holders = [spec] if spec.get("resources") else [*spec["containers"], *(spec.get("initContainers") or ())]
    pairs = [
        (of_container(holder, "requests", resource), of_container(holder, "limits", resource))
        for holder in holders
        for resource in ("cpu", "memory")
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(0 < request == limit for request, limit in pairs) else "Burstable"


def with_defaults(pod: Json, constraints: Constraints) -> Json:
    """A template's pod as the API server would pass it to us, with the LimitRanges' defaults filled in."""

    def filled(container: Json) -> Json:
        own = container.get("resources") or {}
        limits = dict(own.get("limits") or {})
        requests = limits | (own.get("requests") or {})
        for resource in ("cpu", "memory", "ephemeral-storage"):
            for side, bounds in ((limits, ["default"]), (requests, ["defaultRequest", "default"])):
                for amount in (
                    each for bound in bounds for each in constraints.bounds("Container", bound, resource)
                ):
                    side.setdefault(resource, str(amount))
        return container | {"resources": own | {"limits": limits, "requests": requests}}

    if not constraints.limit_ranges:
        return pod
    keys = filter(pod["spec"].get, ("containers", "initContainers"))
    return pod | {"spec": pod["spec"] | {key: list(map(filled, pod["spec"][key])) for key in keys}}
