"""What someone hears on applying one of our two resources."""

from collections.abc import Sequence
from typing import NamedTuple

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract.admission import Notice
from runtelemetry.policy import allow, merge, scope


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


def review_policy(policy: ClusterTelemetryPolicy) -> Findings:
    """A policy whose defaults break its own allow-lists would refuse every pod that relies on them."""
    any_namespace = "NAMESPACE"
    defaults = merge.resolve(policy.spec.defaults, (), any_namespace).spec
    broken = allow.violations(defaults, policy, any_namespace)
    return Findings(
        refusals=[Notice(each.reason, f"in spec.defaults, {each.message}", each.policy) for each in broken]
    )
