"""Which policies and which RunTelemetry cover a pod."""

from collections.abc import Iterable, Mapping, Sequence

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract.admission import Notice
from runtelemetry.contract.names import NAME_LABEL

Labels = Mapping[str, str]


def for_namespace(policies: Iterable[ClusterTelemetryPolicy], labels: Labels) -> list[ClusterTelemetryPolicy]:
    return [policy for policy in policies if policy.spec.namespace_selector.matches(labels)]


def for_pod(
    policies: Iterable[ClusterTelemetryPolicy], labels: Labels, is_training: bool = True
) -> list[ClusterTelemetryPolicy]:
    """Of a namespace's policies, those that cover a pod with these labels."""
    return [
        policy
        for policy in policies
        if (is_training if policy.spec.pod_selector.empty else policy.spec.pod_selector.matches(labels))
    ]


def for_resource(policies: Iterable[ClusterTelemetryPolicy]) -> list[ClusterTelemetryPolicy]:
    """Of a namespace's policies, those that cover a RunTelemetry's pods whatever their labels."""
    return [policy for policy in policies if policy.spec.pod_selector.empty]


def choose_resource(
    resources: Sequence[RunTelemetry], labels: Labels
) -> tuple[RunTelemetry | None, list[Notice]]:
    """The resource that a pod's label names, or else the first by name of those that select it."""
    if name := labels.get(NAME_LABEL):
        named = next((resource for resource in resources if resource.name == name), None)
        message = (
            f"label {NAME_LABEL} names RunTelemetry {name}, which is not in this namespace or is not valid;"
            " apply it, then create the pod again"
        )
        return named, [] if named else [Notice("ResourceMissing", message)]
    selecting = sorted(
        (
            resource
            for resource in resources
            if resource.spec.selector and resource.spec.selector.matches(labels)
        ),
        key=lambda resource: resource.name,
    )
    if len(selecting) < 2:
        return next(iter(selecting), None), []
    message = (
        f"RunTelemetry {' and '.join(resource.name for resource in selecting[:5])} all select this pod, so"
        f" {selecting[0].name} applies, as the first by name; choose with the label {NAME_LABEL}"
    )
    return selecting[0], [Notice("SeveralResources", message)]
