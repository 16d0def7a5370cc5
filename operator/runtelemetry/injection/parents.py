"""Copies our label from a workload to its pod templates, since no kind does that by itself."""

from copy import deepcopy

from runtelemetry.contract.admission import Notice
from runtelemetry.contract.names import NAME_LABEL, RUN_NAME_ANNOTATION
from runtelemetry.injection.pods import Json, annotations_of, labels_of
from runtelemetry.injection.workloads import Workload


def label_templates(workload: Workload, body: Json, old: Json | None = None) -> tuple[Json, list[Notice]]:
    """The workload with its label passed down. `old` is the stored object, on an update."""
    name = labels_of(body).get(NAME_LABEL)
    if old is None or workload.can_relabel:
        result, targets = _stamped(workload, body, like=body, replacing=labels_of(old or {}).get(NAME_LABEL))
        if name and not targets:
            message = f"this {workload.kind} describes no pods; put {NAME_LABEL} on whatever creates them"
            return result, [Notice("LabelDoesNotReachPods", message)]
        return result, []
    # The templates must stay as they are stored, also when `kubectl replace` sends them without our label.
    reached = {each.get("labels", {}).get(NAME_LABEL) for each in _metadata(workload, deepcopy(old))}
    result = _stamped(workload, body, like=old)[0] if labels_of(old).get(NAME_LABEL) in reached else body
    if name != labels_of(old).get(NAME_LABEL) and name not in reached:
        message = (
            f"{NAME_LABEL} reaches pods only when a {workload.kind} is created; delete it and create it again"
        )
        return result, [Notice("LabelDoesNotReachPods", message)]
    return result, []


def _metadata(workload: Workload, body: Json) -> list[Json]:
    templates = [template.body.setdefault("metadata", {}) for template in workload.templates(body)]
    return templates + workload.other_metadata(body)


def _stamped(workload: Workload, body: Json, like: Json, replacing: str | None = None) -> tuple[Json, int]:
    name = labels_of(like).get(NAME_LABEL)
    if not (name or replacing):
        return body, 0
    run_name = annotations_of(like).get(RUN_NAME_ANNOTATION)
    if workload.stamps_run_name:
        run_name = run_name or like["metadata"].get("name")
    result = deepcopy(body)
    targets = _metadata(workload, result)
    for metadata in targets:
        labels = metadata.setdefault("labels", {})
        if labels.get(NAME_LABEL) == replacing:
            labels.pop(NAME_LABEL, None)
        if name:
            labels.setdefault(NAME_LABEL, name)  # a template's own label wins
        if run_name:
            metadata.setdefault("annotations", {}).setdefault(RUN_NAME_ANNOTATION, run_name)
    return result, len(targets)
