"""The pods that a workload would start, so that its owner hears about them when applying it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import msgspec

from runtelemetry.contract.admission import Notice
from runtelemetry.contract.names import GROUP, NAME_LABEL
from runtelemetry.injection import amounts, pods, ranks
from runtelemetry.injection.decision import Decision, View, decide
from runtelemetry.injection.inject import Outcome, Surroundings, admit
from runtelemetry.injection.owners import Owner, as_owner
from runtelemetry.injection.pod_templates import Template
from runtelemetry.injection.pods import Json
from runtelemetry.injection.workloads import APP_WRAPPER, RAY_SUBMITTER, Workload, workload_of
from runtelemetry.policy import merge

# What reading a workload raises if Kubernetes, or the workload's own controller, would refuse it.
MALFORMED = (KeyError, IndexError, TypeError, AttributeError, ValueError)

_UNKNOWN_COMMAND = ["COMMAND"]
# These kinds get the label only because all of an application's objects do.
_GROUPS_WITHOUT_PODS = (
    *("", GROUP, "apps", "autoscaling", "policy"),
    *(
        f"{each}.k8s.io"
        for each in ("coordination", "discovery", "networking", "rbac.authorization", "resource")
    ),
)


class Preview(NamedTuple):
    pod: Json
    owners: Sequence[Owner] = ()
    role: str = ""
    job: Json | None = None
    is_stand_in: bool = False  # The manifest does not hold the pod's real template.
    caveat: str = ""  # What else the manifest cannot tell.


# The parts of a pod that we read. The API server checks them in a pod, but not in a custom resource.
class _Variable(TypedDict):
    name: str
    value: NotRequired[str]


class _Mount(TypedDict):
    name: str
    mountPath: str


class _Container(TypedDict):
    name: str
    command: NotRequired[list[str]]
    args: NotRequired[list[str]]
    env: NotRequired[list[_Variable]]
    volumeMounts: NotRequired[list[_Mount]]


class _Spec(TypedDict):
    containers: Annotated[list[_Container], msgspec.Meta(min_length=1)]
    initContainers: NotRequired[list[_Container]]


class _Metadata(TypedDict, total=False):
    labels: dict[str, str]
    annotations: dict[str, str]


class _Pod(TypedDict):
    metadata: _Metadata
    spec: _Spec


class _JobSpec(TypedDict, total=False):
    completions: int | None
    parallelism: int | None


def first_pods(
    body: Json, namespace: str, above: Sequence[Owner] = (), readable_kinds: Sequence[str] = ()
) -> list[Preview]:
    """The first pod of each template. `readable_kinds` are those of the chart, as KIND.GROUP."""
    if body["kind"] == "Pod":
        return [Preview(body | {"metadata": body["metadata"] | {"namespace": namespace}}, above)]
    owner, workload = as_owner(body), workload_of(body)
    if not body["metadata"].get("name"):
        owner = owner._replace(name=f"{owner.name}-SUFFIX")
    owners = [owner, *above]
    if workload is None:
        return _of_other_kind(body, owners, namespace, readable_kinds)
    if workload is APP_WRAPPER and (components := body["spec"].get("components")):
        wrapped = ({"metadata": {}} | each["template"] for each in components)
        return [first for each in wrapped for first in first_pods(each, namespace, owners, readable_kinds)]
    found = [_preview(workload, each, body, owners, namespace) for each in workload.templates(body)]
    if workload.kind == "RayJob":
        found = _with_submitter(found, body, owners, namespace)
    if not found:
        template = Template(_stand_in(workload.container or "trainer"))
        found = [_preview(workload, template, body, owners, namespace)._replace(is_stand_in=True)]
    return found


def judge(first: Preview, view: View, surroundings: Surroundings) -> tuple[Decision, Outcome]:
    """What admission would make of the pod."""
    msgspec.convert(first.pod, _Pod)
    msgspec.convert(first.job["spec"] if first.job else {}, _JobSpec)
    pod = amounts.with_defaults(first.pod, surroundings.constraints)
    decision = decide(pod, replace(view, owners=first.owners))
    outcome = admit(pod, decision, replace(surroundings, job=first.job))
    audited = {each.name for each in decision.policies if not each.applies}
    if audited and surroundings.constraints.quotas:  # Only injecting shows whether an agent would have room.
        enforced = [each.in_mode("Enforce") if each.name in audited else each for each in view.policies]
        as_new = first._replace(owners=[owner._replace(created_at=None) for owner in first.owners])
        strict = judge(as_new, replace(view, policies=enforced), surroundings)[1]
        waits = (each for each in strict.notices if each in strict.obstacles and each.policy in audited)
        outcome = replace(outcome, notices=(*outcome.notices, *map(merge.as_audit, waits)))
    if first.is_stand_in:  # The real pod may well have the volume.
        notices = tuple(each for each in outcome.notices if each.reason != "StorageNotMounted")
        outcome = replace(outcome, notices=notices)
    return decision, outcome


def label_notices(body: Json, readable_kinds: Sequence[str] = ()) -> list[Notice]:
    """A warning if our label stands where it cannot do what its user expects."""
    owner, spec = as_owner(body), body.get("spec")
    if not owner.labels.get(NAME_LABEL):
        return []
    if owner.kind == "RayJob" and isinstance(spec, dict) and spec.get("clusterSelector"):
        message = f"{NAME_LABEL} covers only this job's submitter; put it on the RayCluster too"
        return [Notice("LabelDoesNotReachPods", message)]
    has_no_pods = owner.group in _GROUPS_WITHOUT_PODS and owner.kind != "ReplicationController"
    template_has_it = NAME_LABEL in pods.labels_of(_usual_template(body) or {})
    if workload_of(body) or _is_among(owner, readable_kinds) or has_no_pods or template_has_it:
        return []
    message = (
        f"{NAME_LABEL} has no effect on this {owner.kind}; put it on the pod template or on a workload, or if"
        f" a {owner.kind} owns its pods, add that kind to the chart's webhook.ownerKinds"
    )
    return [Notice("LabelDoesNotReachPods", message)]


def _is_among(owner: Owner, kinds: Sequence[str]) -> bool:
    return f"{owner.kind}.{owner.group}" in kinds


def _usual_template(body: Json) -> Json | None:
    match body:
        case {"spec": {"template": {"spec": {"containers": list()}} as template}}:
            return dict(template)
    return None


def _of_other_kind(
    body: Json, owners: list[Owner], namespace: str, readable_kinds: Sequence[str]
) -> list[Preview]:
    if (template := _usual_template(body)) is None:
        return []
    owner = owners[0]
    if not _is_among(owner, readable_kinds):  # The webhook would know only what a reference to it says.
        owners = [Owner(owner.api_version, owner.kind, owner.name, owner.uid)]
    caveat = f"we do not know what the controller of a {owner.kind} adds, so rank and command may differ"
    return [Preview(_pod(template, owner.name, namespace, {}), owners, caveat=caveat)]


def _with_submitter(cluster: list[Preview], body: Json, owners: list[Owner], namespace: str) -> list[Preview]:
    """A RayJob's driver prints to a file, which its submitter follows."""
    mode, stand_in = body["spec"].get("submissionMode", "K8sJobMode"), _stand_in(RAY_SUBMITTER)
    if mode == "K8sJobMode":
        template = _with_command(body["spec"].get("submitterPodTemplate") or stand_in)
        return [*cluster, Preview(_pod(template, owners[0].name, namespace, {}), owners, "submitter")]
    if not cluster:
        return []
    head, spec = cluster[0], cluster[0].pod["spec"]
    if mode == "SidecarMode":
        containers = [*spec["containers"], *stand_in["spec"]["containers"]]
        head = head._replace(pod=head.pod | {"spec": spec | {"containers": containers}})
    else:
        head = head._replace(caveat=f"in {mode} the driver's output reaches no container, nor the console")
    return [head, *cluster[1:]]


def _stand_in(container: str) -> Json:
    return {"spec": {"containers": [{"name": container, "image": "IMAGE", "command": _UNKNOWN_COMMAND}]}}


def _with_command(template: Json) -> Json:
    first, *others = template["spec"]["containers"]
    containers = [first | {"command": first.get("command") or _UNKNOWN_COMMAND}, *others]
    return template | {"spec": template["spec"] | {"containers": containers}}


def _preview(
    workload: Workload, template: Template, body: Json, owners: list[Owner], namespace: str
) -> Preview:
    name = owners[0].name
    if not workload.is_a_run:  # Each workload that it starts will be a new one, named after its time.
        name, owners = f"{name}-TIME", [owners[0]._replace(uid="", created_at=None), *owners[1:]]
    labels = {
        **({workload.run_label: name} if workload.run_label else {}),
        **workload.first_pod(template, body),
    }
    if template.owner and template.owner["spec"].get("completionMode") == "Indexed":
        labels[ranks.COMPLETION_INDEX] = "0"
    filled = _with_command(template.body) if workload.adds_command(template, body) else template.body
    pod = _pod(filled, name, namespace, labels)
    return Preview(pod, owners, template.role, template.owner, caveat=workload.caveat)


def _pod(template: Json, name: str, namespace: str, labels: dict[str, str]) -> Json:
    metadata = {key: value for key, value in (template.get("metadata") or {}).items() if key != "name"}
    own = {
        "generateName": f"{name}-",
        "namespace": namespace,
        "labels": (metadata.get("labels") or {}) | labels,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | own, "spec": template["spec"]}
