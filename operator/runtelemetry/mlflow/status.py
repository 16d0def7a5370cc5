"""A run's one status, from what each of its pods says of itself."""

from collections.abc import Iterable
from typing import Literal

import msgspec

Status = Literal["FAILED", "KILLED", "RUNNING", "FINISHED"]
_WORST_FIRST: tuple[Status, ...] = ("FAILED", "KILLED", "RUNNING", "FINISHED")


class PodStatus(msgspec.Struct, frozen=True, omit_defaults=True):
    status: Status
    started: float
    ended: float = 0
    rank: str = ""  # It is empty where only the pod's name tells it apart.
    attempt: int = 0
    workload: str = ""


def of_run(pods: Iterable[PodStatus]) -> Status:
    """The worst of the pods that have not been replaced. A later attempt that still runs may yet succeed."""
    ordered = sorted(pods, key=lambda pod: pod.started)
    newest = ordered[-1]
    last_attempt = max(pod.attempt for pod in ordered if pod.workload == newest.workload)
    current = [
        pod
        for pod in {pod.rank or index: pod for index, pod in enumerate(ordered)}.values()
        # A pod with no rank, or of another submission, has no one successor.
        if (pod.rank and pod.workload == newest.workload)
        or pod is newest
        or not (0 < pod.ended < newest.started or pod.attempt < last_attempt)
    ]
    if any(pod.rank in ("launcher", "driver") and pod.status == "FINISHED" for pod in current):
        current = [pod for pod in current if pod.status != "KILLED"]  # Its workers are always stopped.
    running = max((pod.attempt for pod in current if pod.status == "RUNNING"), default=0)
    return min((pod.status for pod in current if pod.attempt >= running), key=_WORST_FIRST.index)
