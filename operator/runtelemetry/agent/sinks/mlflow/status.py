"""A run's one status, from what each of its pods says of itself."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from runtelemetry.agent.pipeline.context import Context

Status = Literal["FAILED", "KILLED", "RUNNING", "FINISHED"]
_WORST_FIRST: tuple[Status, ...] = ("FAILED", "KILLED", "RUNNING", "FINISHED")


class PodStatus(msgspec.Struct, frozen=True, omit_defaults=True):
    status: Status
    started: float
    ended: float = 0
    rank: str = ""  # It is empty where only the pod's name tells it apart.
    attempt: int = 0
    workload: str = ""


def of_trainer(context: Context, is_over: bool) -> tuple[Status, float]:
    """With the time of the ending, where that is known. Success waits until the trainer `is_over`."""
    if ending := context.trainer_exit():
        if ending.stopped or ending.code:
            return "KILLED" if ending.stopped else "FAILED", ending.at
        return ("FINISHED", ending.at) if is_over else ("RUNNING", 0)
    # A relay that left no word was killed together with its trainer. With no relay, nobody can tell.
    settings = context.settings
    had_relay = settings.console and Path(settings.console_dir, settings.container).is_dir()
    return ("KILLED" if had_relay else "FINISHED") if is_over else "RUNNING", 0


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
