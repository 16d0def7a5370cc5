"""Whether a pod gets telemetry, with which settings, and whether a policy refuses it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import Entrypoint, RunTelemetry, Telemetry
from runtelemetry.contract.admission import Notice
from runtelemetry.contract.names import NAME_LABEL
from runtelemetry.injection import console, parts, pods, workloads
from runtelemetry.injection.owners import Owner, named_resource
from runtelemetry.injection.pods import Json
from runtelemetry.policy import merge, scope
from runtelemetry.policy.limits import limits_console


@dataclass(frozen=True)
class View:
    """What the cluster holds that bears on one pod."""

    resources: Sequence[RunTelemetry] = ()  # of the pod's namespace
    policies: Sequence[ClusterTelemetryPolicy] = ()
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    owners: Sequence[Owner] = ()
    namespace_labelled_at: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Decision:
    resource: RunTelemetry | None = None
    policies: Sequence[ClusterTelemetryPolicy] = ()  # those that cover the pod, in any mode
    resolution: merge.Resolution | None = None
    trainers: Sequence[str] = ()
    notices: tuple[Notice, ...] = ()
    refusals: tuple[Notice, ...] = ()
    is_training: bool = True
    asked_for: str = ""  # The RunTelemetry that a label names, whether or not it exists.
    owners: Sequence[Owner] = ()

    @property
    def wants_agent(self) -> bool:
        return self.resolution is not None and self.resolution.has_effect

    @property
    def applying(self) -> list[ClusterTelemetryPolicy]:
        return [policy for policy in self.policies if policy.applies]

    @property
    def entrypoints(self) -> list[Entrypoint]:
        return _entrypoints(self.resource, self.applying)


def asked_for(pod: Json, owners: Sequence[Owner]) -> str:
    """The RunTelemetry that the pod's own label names, or else that of its nearest labelled owner."""
    return parts.own_labels(pod).get(NAME_LABEL) or named_resource(owners)


def decide(pod: Json, view: View) -> Decision:
    if workloads.is_helper(pod):
        return Decision()
    owners, name = view.owners, asked_for(pod, view.owners)
    labels = parts.own_labels(pod) | ({NAME_LABEL: name} if name else {})
    resource, notices = scope.choose_resource(view.resources, labels)
    workload, submission = workloads.workload_of_pod(pod, owners), workloads.submission(pod, owners)
    is_training = bool(resource or notices or (workload and workload.is_training)) or pods.wants_accelerator(
        pod
    )
    policies = [
        policy.for_workload(submission.created_at if submission else None, view.namespace_labelled_at)
        for policy in scope.for_pod(
            scope.for_namespace(view.policies, view.namespace_labels), labels, is_training
        )
    ]
    if not (resource or policies):
        return Decision(notices=tuple(notices), asked_for=name)
    if pod["spec"].get("os", {}).get("name") == "windows":
        return Decision(
            notices=(Notice("Unsupported", "the agent does not run on Windows nodes"),), asked_for=name
        )
    if all(container["name"] in parts.CONTAINERS for container in pod["spec"]["containers"]):
        taken = (
            Notice("NameTaken", f"the names {' and '.join(parts.CONTAINERS)} are ours; rename the container"),
        )
        return (
            Decision(refusals=taken) if any(each.enforced for each in policies) else Decision(notices=taken)
        )

    resolution = merge.resolve(resource.spec if resource else None, policies, pod["metadata"]["namespace"])
    wanted = resolution.spec.container
    trainers = _trainers(pod, owners, wanted)
    notices += resolution.notices
    if wanted and wanted not in trainers:
        notices.append(
            Notice("ContainerMissing", f"the pod has no container {wanted}, so {trainers[0]} is watched")
        )
    if resource and not (resolution.has_effect or resolution.notices):
        notices.append(merge.no_destination(resource.name))
    refusals = list(resolution.refusals)
    for policy in policies:
        known = _entrypoints(resource, [each for each in policies if each.applies or not policy.applies])
        for obstacle in _console_obstacles(pod, trainers, policy, known):
            if policy.enforced:
                refusals.append(obstacle)
            else:
                notices.append(
                    merge.as_waived(obstacle)
                    if policy.applies
                    else merge.as_audit(merge.as_refusal(obstacle))
                )
    found = tuple(notices), tuple(refusals)
    return Decision(resource, policies, resolution, trainers, *found, is_training, name, owners)


def limited_containers(pod: Json, trainers: Sequence[str], policy: ClusterTelemetryPolicy) -> list[Json]:
    """The containers whose console the policy limits."""
    return [
        container
        for container in pods.long_running_containers(pod)
        if container["name"] not in parts.CONTAINERS
        and limits_console(policy, None if container["name"] in trainers else container["name"])
    ]


def _trainers(pod: Json, owners: Sequence[Owner], wanted: str | None) -> list[str]:
    theirs = [each for each in pod["spec"]["containers"] if each["name"] not in parts.CONTAINERS]
    if wanted and pods.named(theirs, wanted):
        return [wanted]
    return [each["name"] for each in workloads.trainers(pod | {"spec": {"containers": theirs}}, owners)]


def _entrypoints(
    resource: RunTelemetry | None, policies: Sequence[ClusterTelemetryPolicy]
) -> list[Entrypoint]:
    """These are facts about images and not settings, so a tenant's list adds to the policies' lists."""
    layers: list[Telemetry] = [resource.spec] if resource else []
    layers += (policy.spec.defaults for policy in merge.by_priority(policies))
    return [each for layer in layers if layer.console for each in layer.console.entrypoints or ()]


def _console_obstacles(
    pod: Json, trainers: Sequence[str], policy: ClusterTelemetryPolicy, entrypoints: Sequence[Entrypoint]
) -> Iterator[Notice]:
    for container in limited_containers(pod, trainers, policy):
        if obstacle := console.obstacle(pod, container | console.entrypoint_of(container, entrypoints)):
            yield Notice(
                "ConsoleNotLimited", f"policy {policy.name} limits the console, but {obstacle}", policy.name
            )
