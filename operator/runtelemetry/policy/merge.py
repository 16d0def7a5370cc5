"""The merge: built-in defaults, under policies' defaults, under the tenant's spec, under policies' limits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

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
    ordered = sorted(policies, key=lambda policy: (-policy.spec.priority, policy.name))
    resolution = _enforce(spec, [policy for policy in ordered if policy.enforced], namespace)
    audited = [policy.name for policy in ordered if not policy.enforced]
    if not audited:
        return resolution
    as_if = _enforce(spec, ordered, namespace)
    findings = [*_defaults_taken(as_if, audited), *as_if.notices, *map(as_refusal, as_if.refusals)]
    audit = tuple(as_audit(finding) for finding in findings if finding.policy in audited)
    return replace(resolution, notices=resolution.notices + audit)


def no_destination(resource_name: str) -> Notice:
    message = f"RunTelemetry {resource_name} has no destination; set {', '.join(_ADDRESS_OF)} or console"
    return Notice("NoDestination", message)


def as_refusal(notice: Notice) -> Notice:
    return Notice(notice.reason, f"refused: {notice.message}", notice.policy)


def as_audit(notice: Notice) -> Notice:
    return Notice(f"Audit{notice.reason}", f"in Enforce mode: {notice.message}", notice.policy)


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
    asked = dict(draft.values)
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
        draft.notices.append(Notice("Clamped", message, name))


def _defaults_taken(resolution: Resolution, policy_names: list[str]) -> Iterable[Notice]:
    values = flatten(resolution.spec.as_json())
    for name in policy_names:
        taken = [
            f"{path} to {values[path]}"
            for path, origin in resolution.origins.items()
            if origin == f"default of policy {name}" and not path.endswith(".enabled")
        ]
        if taken:
            yield Notice("Defaulted", f"policy {name} sets {', '.join(taken)}", name)
