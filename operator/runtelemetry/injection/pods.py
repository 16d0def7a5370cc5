"""Reading a pod, as the JSON that the API server sends."""

from collections.abc import Iterable
from typing import Any

import msgspec

from runtelemetry.contract import names
from runtelemetry.contract.admission import Admission
from runtelemetry.contract.settings import Settings, for_pod

Json = dict[str, Any]

_ACCELERATOR_WORDS = ("gpu", "tpu", "mig-", "neuron", "gaudi", "ascend")


def labels_of(body: Json) -> dict[str, str]:
    return body.get("metadata", {}).get("labels") or {}


def annotations_of(body: Json) -> dict[str, str]:
    return body.get("metadata", {}).get("annotations") or {}


def named(items: Iterable[Json] | None, name: str | None) -> Json | None:
    return next((item for item in items or () if item.get("name") == name), None)


def literal_variables(container: Json) -> dict[str, str]:
    return {entry["name"]: entry["value"] for entry in container.get("env") or () if "value" in entry}


def long_running_containers(pod: Json) -> list[Json]:
    """The containers and the native sidecars."""
    sidecars = [
        each for each in pod["spec"].get("initContainers") or () if each.get("restartPolicy") == "Always"
    ]
    return [*pod["spec"]["containers"], *sidecars]


def asks_for_accelerator(container: Json) -> bool:
    resources = container.get("resources") or {}
    asked = (
        name.partition("/")[2].lower()
        for name, count in resources.get("limits", {}).items()
        if str(count) != "0"
    )
    return bool(resources.get("claims")) or any(word in name for name in asked for word in _ACCELERATOR_WORDS)


def wants_accelerator(pod: Json) -> bool:
    return bool(pod["spec"].get("resourceClaims")) or any(
        map(asks_for_accelerator, pod["spec"]["containers"])
    )


def owner_job(pod: Json) -> str | None:
    owners = pod["metadata"].get("ownerReferences") or ()
    return next(
        (owner["name"] for owner in owners if (owner["apiVersion"], owner["kind"]) == ("batch/v1", "Job")),
        None,
    )


def agent_of(pod: Json) -> Json | None:
    return named(pod["spec"].get("initContainers"), names.AGENT_CONTAINER)


def settings_of(pod: Json) -> Settings | None:
    """What the pod's agent runs with, or None if it has no agent."""
    text = literal_variables(agent_of(pod) or {}).get(names.SETTINGS_VARIABLE, "")
    try:
        settings = msgspec.json.decode(text, type=Settings)
    except msgspec.DecodeError:
        return None
    return for_pod(settings, pod["metadata"].get("name", ""), pod["metadata"].get("uid", ""))


def admission_of(pod: Json) -> Admission | None:
    try:
        return msgspec.json.decode(annotations_of(pod).get(names.ADMISSION_ANNOTATION, ""), type=Admission)
    except msgspec.DecodeError:
        return None
