"""What may not happen to a pod after we have injected it."""

from runtelemetry.contract import names
from runtelemetry.contract.admission import Notice
from runtelemetry.injection import parts, pods
from runtelemetry.injection.decision import View, decide
from runtelemetry.injection.pods import Json


def check_creation(pod: Json) -> list[Notice]:
    """An agent that is not a native sidecar never ends, and would hold the pod in Init for ever."""
    agent = pods.agent_of(pod)
    if not agent or not pods.settings_of(pod) or agent.get("restartPolicy") == "Always":
        return []
    message = (
        f"another webhook removed restartPolicy from {names.AGENT_CONTAINER}, so the pod would never start;"
        " upgrade that webhook to one that knows native sidecars"
    )
    return [Notice("SidecarDamaged", message)]


def check_edit(old: Json, new: Json, view: View) -> list[Notice]:
    """Refuse an edit that would take a pod out of an enforced policy's reach."""
    if not pods.settings_of(old):
        return []
    still_covering = {policy.name for policy in decide(new, view).applying}
    enforced = {policy.name for policy in view.policies if policy.enforced}  # also for an older workload
    after = _protected(new)
    edited = [part for part, value in _protected(old).items() if after.get(part) != value]
    return [
        Notice(
            "EditRefused",
            f"policy {policy.name} covers this pod, so {' and '.join(edited) or 'the labels that it selects'}"
            " cannot change; create a new pod instead",
            policy.name,
        )
        for policy in decide(old, view).policies
        if policy.name in enforced and (edited or policy.name not in still_covering)
    ]


def _protected(pod: Json) -> dict[str, str | None]:
    ours = [each for each in pod["spec"].get("initContainers") or () if each["name"] in parts.CONTAINERS]
    return {
        f"the label {names.NAME_LABEL}": pods.labels_of(pod).get(names.NAME_LABEL),
        f"the annotation {names.ADMISSION_ANNOTATION}": pods.annotations_of(pod).get(
            names.ADMISSION_ANNOTATION
        ),
        **{f"the image of {container['name']}": container["image"] for container in ours},
    }
