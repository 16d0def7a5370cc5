"""What someone hears on applying one of our two resources."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry, Telemetry
from runtelemetry.contract.admission import Notice
from runtelemetry.policy import allow, destinations, merge, scope

_ANY_NAMESPACE = "NAMESPACE"


class Findings(NamedTuple):
    notices: Sequence[Notice] = ()
    refusals: Sequence[Notice] = ()


def review_resource(
    resource: RunTelemetry, namespace: str, policies: Sequence[ClusterTelemetryPolicy]
) -> Findings:
    """`policies` are the namespace's. One that selects pods by label cannot refuse before there is a pod."""
    covering = scope.for_resource(policies)
    selective = {policy.name for policy in policies} - {policy.name for policy in covering}
    certain = merge.resolve(resource.spec, covering, namespace)
    possible = merge.resolve(resource.spec, policies, namespace)
    notices = list(certain.notices)
    notices += [
        Notice(notice.reason, f"for pods that the policy selects: {notice.message}", notice.policy)
        for notice in (*possible.notices, *map(merge.as_refusal, possible.refusals))
        if notice.policy in selective
    ]
    if not possible.has_effect:
        notices.append(merge.no_destination(resource.name))
    return Findings(notices, certain.refusals)


def review_policy(
    policy: ClusterTelemetryPolicy, policies: Sequence[ClusterTelemetryPolicy] = ()
) -> Findings:
    """A policy whose defaults break its own allow-lists would refuse every pod that relies on them."""
    broken = allow.violations(_defaults(policy), policy, _ANY_NAMESPACE)
    refusals = [Notice(each.reason, f"in spec.defaults, {each.message}", each.policy) for each in broken]
    return Findings(list(contradictions(policy, policies)), refusals)


def contradictions(
    policy: ClusterTelemetryPolicy, policies: Sequence[ClusterTelemetryPolicy]
) -> Iterator[Notice]:
    """Why this policy, alone or beside another, would refuse pods whose owners did nothing wrong."""
    others = [each for each in policies if each.name != policy.name and _may_overlap(each, policy)]
    for other in others:
        for name in allow.disjoint_lists(policy, other, _ANY_NAMESPACE):
            message = (
                f"allow.{name} shares nothing with that of policy {other.name}, so a pod that both cover can"
                " use no such destination; add a common entry, or narrow a selector"
            )
            yield Notice("Contradiction", message, policy.name)
        for giver, judge in ((policy, other), (other, policy)):
            for each in allow.violations(_defaults(giver), judge, _ANY_NAMESPACE):
                message = f"in the defaults of policy {giver.name}, {each.message}"
                yield Notice("Contradiction", message, policy.name)
    for url in (each for each in policy.spec.allow.storage_urls or () if "*" in each):
        message = f"allow.storageUrls has {url}, but * is no wildcard; a folder admits all that lies below it"
        yield Notice("Contradiction", message, policy.name)
    supplied = {each.name for one in (policy, *others) for each in destinations.in_use(_defaults(one))}
    for name in sorted(set(policy.spec.require) - supplied):
        message = (
            f"{name} is required and no policy has a default for it, so Enforce refuses every job without a"
            f" RunTelemetry that sets it; add spec.defaults.{name}"
        )
        yield Notice("NoDefault", message, policy.name)


def _defaults(policy: ClusterTelemetryPolicy) -> Telemetry:
    return merge.resolve(policy.spec.defaults, (), _ANY_NAMESPACE).spec


def _may_overlap(one: ClusterTelemetryPolicy, other: ClusterTelemetryPolicy) -> bool:
    ours, theirs = one.spec, other.spec
    return not (
        ours.namespace_selector.excludes(theirs.namespace_selector)
        or ours.pod_selector.excludes(theirs.pod_selector)
    )
