"""Whether a pod gets telemetry, with which settings, and whether a policy refuses it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract.admission import Notice
from runtelemetry.injection import console, parts, pods, workloads
from runtelemetry.injection.pods import Json
from runtelemetry.policy import merge, scope
from runtelemetry.policy.limits import limits_console


@dataclass(frozen=True)
class View:
    """What the cluster holds that bears on one pod."""

    resources: Sequence[RunTelemetry] = ()  # of the pod's namespace
    policies: Sequence[ClusterTelemetryPolicy] = ()
    namespace_labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Decision:
    resource: RunTelemetry | None = None
    policies: Sequence[ClusterTelemetryPolicy] = ()  # those that cover the pod, in either mode
    resolution: merge.Resolution | None = None
    trainer: str = ""
    notices: tuple[Notice, ...] = ()
    refusals: tuple[Notice, ...] = ()
    is_training: bool = True

    @property
    def wants_agent(self) -> bool:
        return self.resolution is not None and self.resolution.has_effect

    @property
    def enforced(self) -> list[ClusterTelemetryPolicy]:
        return [policy for policy in self.policies if policy.enforced]


def decide(pod: Json, view: View) -> Decision:
    if workloads.is_helper(pod):
        return Decision()
    labels = parts.own_labels(pod)
    resource, notices = scope.choose_resource(view.resources, labels)
    is_training = bool(resource or notices or workloads.workload_of_pod(pod)) or pods.wants_accelerator(pod)
    policies = scope.for_pod(scope.for_namespace(view.policies, view.namespace_labels), labels, is_training)
    if not (resource or policies):
        return Decision(notices=tuple(notices))
    if pod["spec"].get("os", {}).get("name") == "windows":
        return Decision(notices=(Notice("Unsupported", "the agent does not run on Windows nodes"),))
    if all(container["name"] in parts.CONTAINERS for container in pod["spec"]["containers"]):
        taken = (
            Notice("NameTaken", f"the names {' and '.join(parts.CONTAINERS)} are ours; rename the container"),
        )
        return (
            Decision(refusals=taken) if any(each.enforced for each in policies) else Decision(notices=taken)
        )

    resolution = merge.resolve(resource.spec if resource else None, policies, pod["metadata"]["namespace"])
    wanted = resolution.spec.container
    trainer = (pods.named(pod["spec"]["containers"], wanted) or workloads.default_container(pod))["name"]
    notices += resolution.notices
    if wanted and wanted != trainer:
        notices.append(
            Notice("ContainerMissing", f"the pod has no container {wanted}, so {trainer} is watched")
        )
    if resource and not resolution.has_effect:
        notices.append(merge.no_destination(resource.name))

    refusals = list(resolution.refusals)
    for policy in policies:
        for obstacle in _console_obstacles(pod, trainer, policy):
            if policy.enforced:
                refusals.append(obstacle)
            else:
                notices.append(merge.as_audit(merge.as_refusal(obstacle)))
    return Decision(resource, policies, resolution, trainer, tuple(notices), tuple(refusals), is_training)


def limited_containers(pod: Json, trainer: str, policy: ClusterTelemetryPolicy) -> list[Json]:
    """The containers whose console the policy limits."""
    return [
        container
        for container in pods.long_running_containers(pod)
        if container["name"] not in parts.CONTAINERS
        and limits_console(policy, None if container["name"] == trainer else container["name"])
    ]


def _console_obstacles(pod: Json, trainer: str, policy: ClusterTelemetryPolicy) -> Iterator[Notice]:
    for container in limited_containers(pod, trainer, policy):
        if obstacle := console.obstacle(pod, container):
            yield Notice(
                "ConsoleNotLimited", f"policy {policy.name} limits the console, but {obstacle}", policy.name
            )
