"""The pods that a workload would start, so that its owner hears about them when applying it."""

from collections.abc import Sequence
from typing import NamedTuple

from runtelemetry.contract.admission import Notice
from runtelemetry.contract.names import GROUP, NAME_LABEL
from runtelemetry.injection import pods, ranks
from runtelemetry.injection.owners import Owner, as_owner
from runtelemetry.injection.pods import Json
from runtelemetry.injection.workloads import APP_WRAPPER, Template, Workload, workload_of

_UNKNOWN_COMMAND = ["COMMAND"]


class Preview(NamedTuple):
    pod: Json
    owners: Sequence[Owner] = ()
    role: str = ""
    job: Json | None = None
    is_stand_in: bool = False  # The manifest does not hold the pod's real template.


def first_pods(body: Json, namespace: str, above: Sequence[Owner] = ()) -> list[Preview]:
    """The first pod of each template."""
    if body["kind"] == "Pod":
        return [Preview(body | {"metadata": body["metadata"] | {"namespace": namespace}}, above)]
    owners, workload = [as_owner(body), *above], workload_of(body)
    if workload is APP_WRAPPER:
        wrapped = ({"metadata": {}} | each["template"] for each in body["spec"]["components"])
        return [first for each in wrapped for first in first_pods(each, namespace, owners)]
    if workload is None:
        match body:
            case {"spec": {"template": {"spec": {"containers": list()}} as template}}:
                return [Preview(_pod(template, owners[0].name, namespace, {}), owners)]
        return []
    found = [_preview(workload, each, body, owners, namespace) for each in workload.templates(body)]
    if workload.kind == "RayJob" and body["spec"].get("submissionMode", "K8sJobMode") == "K8sJobMode":
        submitter = body["spec"].get("submitterPodTemplate") or _stand_in("ray-job-submitter")
        found.append(
            Preview(_pod(_with_command(submitter), owners[0].name, namespace, {}), owners, "submitter")
        )
    if not found:
        template = Template(_stand_in(workload.container or "trainer"))
        found = [_preview(workload, template, body, owners, namespace)._replace(is_stand_in=True)]
    return found


def label_notices(body: Json, readable_kinds: Sequence[str] = ()) -> list[Notice]:
    """A warning if our label stands where it can have no effect. `readable_kinds` are as KIND.GROUP."""
    owner = as_owner(body)
    is_known = workload_of(body) or f"{owner.kind}.{owner.group}" in readable_kinds
    # The core group has pods, and objects that get the label only because all of an application's do.
    if is_known or owner.group in ("", GROUP) or not pods.labels_of(body).get(NAME_LABEL):
        return []
    message = (
        f"{NAME_LABEL} has no effect on this {owner.kind}; put it on the pod template or on a workload, or if"
        f" a {owner.kind} owns its pods, add that kind to the chart's webhook.ownerKinds"
    )
    return [Notice("LabelDoesNotReachPods", message)]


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
    labels = {
        **({workload.run_label: name} if workload.run_label else {}),
        **workload.first_pod(template, body),
    }
    if template.owner and template.owner["spec"].get("completionMode") == "Indexed":
        labels[ranks.COMPLETION_INDEX] = "0"
    filled = _with_command(template.body) if workload.adds_command(template) else template.body
    if not workload.is_a_run:  # Each workload that it starts will be a new one.
        owners = [owners[0]._replace(uid="", created_at=None), *owners[1:]]
    return Preview(_pod(filled, name, namespace, labels), owners, template.role, template.owner)


def _pod(template: Json, name: str, namespace: str, labels: dict[str, str]) -> Json:
    metadata = template.get("metadata") or {}
    own = {
        "generateName": f"{name}-",
        "namespace": namespace,
        "labels": (metadata.get("labels") or {}) | labels,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | own, "spec": template["spec"]}
