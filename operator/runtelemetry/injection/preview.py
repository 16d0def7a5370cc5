"""The pods that a workload would start, so that its owner hears about them when applying it."""

from copy import deepcopy
from typing import NamedTuple

from runtelemetry.injection import ranks
from runtelemetry.injection.pods import Json
from runtelemetry.injection.workloads import Template, Workload, workload_of


class Preview(NamedTuple):
    pod: Json
    role: str = ""
    job: Json | None = None
    is_stand_in: bool = False  # the manifest does not hold the pod's real template


def first_pods(body: Json, namespace: str) -> list[Preview]:
    """The first pod of each template. `body` has had its label passed down already."""
    name = body["metadata"].get("name") or body["metadata"].get("generateName", "").rstrip("-")
    if body["kind"] == "Pod":
        return [Preview(body | {"metadata": body["metadata"] | {"namespace": namespace}})]
    if workload := workload_of(body):
        templates = workload.templates(body)
        return [
            _preview(workload, template, name, namespace)._replace(is_stand_in=not templates)
            for template in templates or _stand_ins(workload, body)
        ]
    match body:
        case {
            "spec": {"template": {"spec": {"containers": list()}} as template}
        }:  # a Deployment, or the like
            return [Preview(_pod(template, name, namespace, {}))]
    return []


def _stand_ins(workload: Workload, body: Json) -> list[Template]:
    container = {"name": workload.container, "image": "IMAGE", "command": ["COMMAND"]}
    declared = workload.other_metadata(deepcopy(body))
    return [
        Template({"metadata": metadata, "spec": {"containers": [container]}}) for metadata in declared[:1]
    ]


def _preview(workload: Workload, template: Template, name: str, namespace: str) -> Preview:
    labels = {workload.run_label: name, **workload.first_pod(template)}
    if template.owner and template.owner["spec"].get("completionMode") == "Indexed":
        labels[ranks.COMPLETION_INDEX] = "0"
    return Preview(_pod(template.body, name, namespace, labels), template.role, template.owner)


def _pod(template: Json, name: str, namespace: str, labels: dict[str, str]) -> Json:
    metadata = template.get("metadata") or {}
    own = {
        "generateName": f"{name}-",
        "namespace": namespace,
        "labels": (metadata.get("labels") or {}) | labels,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | own, "spec": template["spec"]}
