"""Whether our image can start in a pod. One that cannot would keep the trainer from starting too."""

from collections.abc import Sequence

from runtelemetry.contract.admission import Notice, Pause
from runtelemetry.injection.pods import Json
from runtelemetry.injection.sidecar import Installation

_LABELS = ("kubernetes.io/arch", "beta.kubernetes.io/arch")
_ARCHITECTURES = frozenset(("amd64", "arm64", "arm", "ppc64le", "s390x", "riscv64"))


def obstacle(pod: Json, installation: Installation, pause: Pause | None, mandatory: bool) -> Notice | None:
    """A pod that a policy makes `mandatory` is let off only if the image cannot possibly run there."""
    ours, allowed = set(installation.architectures), _allowed_architectures(pod)
    lacking = (allowed & _named_architectures(pod)) - ours
    if ours and (not allowed & ours or (lacking and not mandatory)):
        theirs = " or ".join(sorted(lacking)) or "another architecture"
        message = (
            f"the pod runs without telemetry: it asks for or tolerates {theirs}, which the agent's image"
            " lacks; build the image for that too, and add it to the chart's image.architectures"
        )
        return Notice("ArchitectureMissing", message)
    if pause and pause.image == installation.image and not mandatory:
        message = (
            "the pod runs without telemetry: injection is paused in this namespace,"
            f" because {pause.image} could not start there ({pause.reason}: {pause.message})"
        )
        return Notice("InjectionPaused", message)
    return None


def _allowed_architectures(pod: Json) -> set[str]:
    """Where the scheduler may put the pod."""
    allowed = set().union(*map(_matching, _terms(pod) or [[]]))
    return allowed & _matching(_selectors(pod))


def _named_architectures(pod: Json) -> set[str]:
    """Those that the pod asks for. Where such nodes are tainted, a toleration is how it asks."""
    requirements = [*_selectors(pod), *(each for term in _terms(pod) for each in term)]
    selected = {value for each in requirements if each["operator"] == "In" for value in each["values"]}
    tolerations = (each for each in pod["spec"].get("tolerations") or () if each.get("key") in _LABELS)
    return selected | {each["value"] for each in tolerations if each.get("value")}


def _selectors(pod: Json) -> list[Json]:
    selector = pod["spec"].get("nodeSelector") or {}
    return [{"operator": "In", "values": [selector[key]]} for key in _LABELS if key in selector]


def _terms(pod: Json) -> list[list[Json]]:
    """The requirements on the architecture in each term of the required affinity. Any one term may hold."""
    affinity = (pod["spec"].get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    return [
        [each for each in term.get("matchExpressions") or () if each["key"] in _LABELS]
        for term in required.get("nodeSelectorTerms") or ()
    ]


def _matching(requirements: Sequence[Json]) -> set[str]:
    matching = set(_ARCHITECTURES)
    for each in requirements:
        if each["operator"] == "In":
            matching &= set(each["values"])
        elif each["operator"] == "NotIn":
            matching -= set(each["values"])
    return matching
