"""The merge: built-in defaults, under policies' defaults, under the tenant's spec, under policies' limits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runtelemetry.api import values
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import Telemetry
from runtelemetry.contract.admission import Notice
from runtelemetry.policy import allow, destinations
from runtelemetry.policy.defaults import BUILT_IN
from runtelemetry.policy.fields import flatten, unflatten
from runtelemetry.policy.limits import limits_console, limits_of

# The field without which a destination has nowhere to send to.
_ADDRESS_OF = {each.name: f"{each.name}.{each.required_field}" for each in destinations.DESTINATIONS}
_DESTINATIONS = (*_ADDRESS_OF, "console")
_TENANT = "RunTelemetry"
_LEAST_LIMITS = {"cpu": "50m", "memory": "192Mi"}  # With less, the agent may deliver nothing.


@dataclass(frozen=True)
class Resolution:
    spec: Telemetry  # complete: a destination is either absent, or on and with all its defaults
    origins: dict[str, str]  # where each setting came from, by dotted path
    notices: tuple[Notice, ...]
    refusals: tuple[Notice, ...]

    @property
    def has_effect(self) -> bool:
        spec = self.spec
        return bool(destinations.in_use(spec) or (spec.console and spec.console.enabled))


@dataclass
class _Draft:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    refusals: list[Notice] = field(default_factory=list)

    def set(self, path: str, value: object, origin: str) -> None:
        self.values[path], self.origins[path] = value, origin

    def has(self, destination: str) -> bool:
        return bool(self.values.get(f"{destination}.enabled"))

    def applies(self, path: str) -> bool:
        return "." not in path or self.has(path.partition(".")[0])

    def drop(self, destination: str) -> None:
        self.values = {
            path: value for path, value in self.values.items() if not path.startswith(f"{destination}.")
        }


def resolve(spec: Telemetry | None, policies: Iterable[ClusterTelemetryPolicy], namespace: str) -> Resolution:
    """Merge a tenant's spec with the policies that cover it. One in Audit mode only adds notices."""
    ordered = by_priority(policies)
    resolution = _apply(spec, [policy for policy in ordered if policy.applies], namespace)
    audited = [policy.name for policy in ordered if not policy.applies]
    if not audited:
        return resolution
    as_if = _enforce(spec, ordered, namespace)
    findings = [*_defaults_taken(as_if, audited), *as_if.notices, *map(as_refusal, as_if.refusals)]
    audit = tuple(as_audit(finding) for finding in findings if finding.policy in audited)
    return replace(resolution, notices=resolution.notices + audit)


def by_priority(policies: Iterable[ClusterTelemetryPolicy]) -> list[ClusterTelemetryPolicy]:
    return sorted(policies, key=lambda policy: (-policy.spec.priority, policy.name))


def no_destination(resource_name: str) -> Notice:
    message = f"RunTelemetry {resource_name} has no destination; set {', '.join(_ADDRESS_OF)} or console"
    return Notice("NoDestination", message)


def as_refusal(notice: Notice) -> Notice:
    return Notice(notice.reason, f"refused: {notice.message}", notice.policy)


def as_audit(notice: Notice) -> Notice:
    return Notice(f"Audit{notice.reason}", f"in Enforce mode: {notice.message}", notice.policy)


def as_waived(notice: Notice, outcome: str = "") -> Notice:
    message = f"{notice.message}. Enforce refuses a new workload for this{outcome and f'; {outcome}'}"
    return Notice(f"Waived{notice.reason}", message, notice.policy)


def _apply(spec: Telemetry | None, policies: Sequence[ClusterTelemetryPolicy], namespace: str) -> Resolution:
    """Under Warn, a destination that is not allowed gives way to the policies' own, or else to none."""
    resolution = _enforce(spec, policies, namespace)
    lenient = [policy for policy in policies if not policy.enforced]
    names = {policy.name for policy in lenient}
    if not (waived := [each for each in resolution.refusals if each.policy in names]):
        return resolution

    def forbidden() -> set[str]:
        return {
            name for each in lenient for name in allow.violations(resolution.spec, each, namespace).values()
        }

    replaced = forbidden()
    stated = {key: value for key, value in (spec.as_json() if spec else {}).items() if key not in replaced}
    stated.pop("selector", None)
    if "storage" in replaced:
        stated.pop("artifacts", None)
    resolution = _enforce(Telemetry.model_validate(stated), policies, namespace)
    unwanted = forbidden().difference(*(each.spec.require for each in policies if each.enforced))
    off = {each.attribute: None for each in destinations.DESTINATIONS if each.name in unwanted}
    effective = resolution.spec.model_copy(update=off)
    remaining = flatten(effective.as_json())
    outcomes = (
        f"{name} goes to {remaining[_ADDRESS_OF[name]]} instead"
        if _ADDRESS_OF[name] in remaining
        else f"{name} is off"
        for name in sorted(replaced)
    )
    outcome = " and ".join(outcomes)
    return Resolution(
        effective,
        {path: origin for path, origin in resolution.origins.items() if path in remaining},
        (*resolution.notices, *(as_waived(each, outcome * (each.reason == "NotAllowed")) for each in waived)),
        tuple(each for each in resolution.refusals if each.policy not in names),
    )


def _enforce(
    spec: Telemetry | None, policies: Sequence[ClusterTelemetryPolicy], namespace: str
) -> Resolution:
    draft = _Draft()
    for policy in reversed(policies):
        _overlay(draft, policy.spec.defaults, f"default of policy {policy.name}")
    if spec:
        _overlay(draft, spec, _TENANT)
    _inherit_console(draft)
    for policy in policies:
        _require(draft, policy)
        _keep_agent_fed(draft, policy)
    _drop_unusable(draft)
    _fill_in(draft)
    _clamp(draft, policies)
    effective = Telemetry.model_validate(unflatten(draft.values))
    for policy in policies:
        draft.refusals += allow.violations(effective, policy, namespace)
    origins = {path: draft.origins[path] for path in sorted(draft.values)}
    return Resolution(effective, origins, tuple(draft.notices), tuple(draft.refusals))


def _overlay(draft: _Draft, layer: Telemetry, origin: str) -> None:
    stated = layer.as_json()
    stated.pop("selector", None)
    for path, value in flatten(stated).items():
        draft.set(path, value, origin)
    for destination in _DESTINATIONS:
        # Whoever says anything about a destination wants it, even with `console: {}`.
        if destination in stated and "enabled" not in stated[destination]:
            draft.set(f"{destination}.enabled", True, origin)


def _inherit_console(draft: _Draft) -> None:
    if "logInterval" in draft.values and "console.enabled" not in draft.values:
        draft.set("console.enabled", True, f"logInterval of {draft.origins['logInterval']}")


def _require(draft: _Draft, policy: ClusterTelemetryPolicy) -> None:
    for destination in (*policy.spec.require, *["console"] * limits_console(policy)):
        switch, address = f"{destination}.enabled", _ADDRESS_OF.get(destination)
        if address and address not in draft.values:
            message = f"policy {policy.name} requires {destination}; set {address} in a RunTelemetry"
            draft.refusals.append(Notice("Required", message, policy.name))
        elif not draft.has(destination):
            if switch in draft.values:
                message = f"{switch} is false, but policy {policy.name} requires it, so it is true"
                draft.notices.append(Notice("Clamped", message, policy.name))
            draft.set(switch, True, f"limit of policy {policy.name}")


def _keep_agent_fed(draft: _Draft, policy: ClusterTelemetryPolicy) -> None:
    """A limit that starves the agent would be a way to turn off what is required."""
    for resource, least in _LEAST_LIMITS.items() if policy.spec.require else ():
        resources = draft.values.get("agent.resources", {})
        limit = resources.get("limits", {}).get(resource, 0)
        if 0 < values.quantity(limit) < values.quantity(least):
            raised = resources | {"limits": resources["limits"] | {resource: least}}
            draft.set("agent.resources", raised, f"limit of policy {policy.name}")
            message = (
                f"agent.resources.limits.{resource} is {limit}; policy {policy.name} raises it to {least}"
            )
            draft.notices.append(Notice("Clamped", message, policy.name))


def _drop_unusable(draft: _Draft) -> None:
    # A console that is turned off stays in the spec, to say that it wants no relay at all.
    for destination, address in _ADDRESS_OF.items():
        if not draft.has(destination):
            draft.drop(destination)
        elif address not in draft.values:
            # A policy may well supply only part of a destination, such as its endpoint.
            if draft.origins[f"{destination}.enabled"] == _TENANT:
                message = f"{destination} is off because {address} is not set; set it"
                draft.notices.append(Notice("Incomplete", message))
            draft.drop(destination)
    if "artifacts" in draft.values and not draft.has("storage"):
        draft.notices.append(
            Notice("Incomplete", "artifacts are not uploaded without storage; set storage.url")
        )


def _fill_in(draft: _Draft) -> None:
    for path, value in BUILT_IN.items():
        if path not in draft.values and draft.applies(path):
            draft.set(path, value, "built-in default")
    for destination in _DESTINATIONS:
        path = f"{destination}.logInterval"
        if "logInterval" in draft.values and path not in draft.values and draft.applies(path):
            draft.set(path, draft.values["logInterval"], f"logInterval of {draft.origins['logInterval']}")


def _clamp(draft: _Draft, policies: Sequence[ClusterTelemetryPolicy]) -> None:
    asked, origins = dict(draft.values), dict(draft.origins)
    deciders: dict[str, str] = {}
    for policy in policies:
        for ceiling, limit in limits_of(policy).items():
            path = ceiling.setting
            result = ceiling.stricter(draft.values.get(path, limit), limit)
            if draft.applies(path) and result != draft.values.get(path):
                draft.set(path, result, f"limit of policy {policy.name}")
                deciders[path] = policy.name
    for path, name in deciders.items():
        message = f"{path} is {asked.get(path, 'not set')}; policy {name} limits it to {draft.values[path]}"
        is_tenants = origins.get(path, "").endswith(_TENANT)
        draft.notices.append(Notice("Clamped" if is_tenants else "Capped", message, name))


def _defaults_taken(resolution: Resolution, policy_names: list[str]) -> Iterable[Notice]:
    effective = flatten(resolution.spec.as_json())
    for name in policy_names:
        taken = [
            f"{path} to {effective[path]}"
            for path, origin in resolution.origins.items()
            if origin == f"default of policy {name}" and not path.endswith(".enabled")
        ]
        if taken:
            yield Notice("Defaulted", f"policy {name} sets {', '.join(taken)}", name)
