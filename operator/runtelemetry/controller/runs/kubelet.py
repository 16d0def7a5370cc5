"""Reading what the kubelet and the scheduler say in a pod's status."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from runtelemetry.contract import names
from runtelemetry.contract.record import DeliveryRecord, TrainerExit
from runtelemetry.injection import parts, pods
from runtelemetry.runs.lives import Stop

Body = dict[str, Any]

_KILLED, _TERMINATED = 137, 143
_LONGEST_MESSAGE = 300
# Why a container waits, where it will not simply start in a moment.
_STUCK = frozenset(
    (
        *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
        *("RegistryUnavailable", "SignatureValidationFailed", "CreateContainerError", "RunContainerError"),
        *("CreateContainerConfigError", "PostStartHookError"),
    )
)


# Why a pod is disrupted, and whether that is a failure of its own.
_DISRUPTIONS = {
    "PreemptionByScheduler": ("preempted", ""),
    "EvictionByEvictionAPI": ("evicted, as for a drain", ""),
    "DeletionByTaintManager": ("lost with its node", "NodeLost"),
    "DeletionByPodGC": ("lost with its node", "NodeLost"),
    "NodeLost": ("lost with its node", "NodeLost"),
    "TerminationByKubelet": ("evicted by its node", "Evicted"),
    "Evicted": ("evicted by its node", "Evicted"),
    "DeadlineExceeded": ("past its deadline", ""),
}


class StartFailure(NamedTuple):
    """One of our containers cannot start, and so the trainer cannot."""

    container: str
    image: str
    reason: str
    message: str

    @property
    def is_about_image(self) -> bool:
        """A configuration error comes from a variable that we copied, and would stop the trainer too."""
        return self.reason != "CreateContainerConfigError"


def start_failure(body: Body) -> StartFailure | None:
    status = body.get("status", {})
    for name in parts.CONTAINERS:
        container = pods.named(body["spec"].get("initContainers"), name)
        last, now = states(status.get("initContainerStatuses"), name) or ({}, {})
        waiting = now.get("waiting")
        if container and waiting and waiting.get("reason") in _STUCK:
            message = waiting.get("message", "")[:_LONGEST_MESSAGE]
            return StartFailure(name, container["image"], waiting["reason"], message)
        ended = now.get("terminated") or last.get("terminated")
        if container and ended and _could_not_run(ended):
            message = ended.get("message") or f"exit code {ended['exitCode']}, as on another architecture"
            return StartFailure(name, container["image"], "StartError", message[:_LONGEST_MESSAGE])
    return None


def _could_not_run(ended: Body) -> bool:
    """Our programs exit with 0, unless they are killed or their node goes down."""
    return ended["exitCode"] not in (0, _KILLED, _TERMINATED) and "Unknown" not in ended.get("reason", "")


def is_agent_running(status: Body) -> bool:
    return any(
        "running" in state for state in states(status.get("initContainerStatuses"), names.AGENT_CONTAINER)
    )


def start_time(statuses: list[Body] | None, container: str) -> float | None:
    """The kubelet also marks a container that it never ran as terminated, with no start or one in 1970."""
    lives = (state.get("running") or state.get("terminated") or {} for state in states(statuses, container))
    return next(filter(None, (seconds(life["startedAt"]) for life in lives if life.get("startedAt"))), None)


def is_unschedulable(status: Body) -> bool:
    conditions = status.get("conditions", ())
    return any(
        each["type"] == "PodScheduled" and each.get("reason") == "Unschedulable" for each in conditions
    )


def agent_container_restarts(status: Body) -> int:
    return int(
        (pods.named(status.get("initContainerStatuses"), names.AGENT_CONTAINER) or {}).get("restartCount", 0)
    )


def termination_records(body: Body) -> list[DeliveryRecord]:
    """The records in the agent's termination messages."""
    lives = states(body.get("status", {}).get("initContainerStatuses"), names.AGENT_CONTAINER)
    records = (_record(state.get("terminated", {}).get("message", "")) for state in lives)
    return [record for record in records if record]


def stop_of(body: Body, now: float) -> Stop | None:
    """What has asked for the pod to end, if not its trainer."""
    metadata, status = body["metadata"], body.get("status", {})
    conditions = status.get("conditions", ())
    disruption = next(
        (each for each in conditions if (each["type"], each["status"]) == ("DisruptionTarget", "True")), None
    )
    if disruption or status.get("reason") in _DISRUPTIONS:
        said = disruption or status
        cause, kind = _DISRUPTIONS.get(said.get("reason", ""), ("disrupted", ""))
        detail = f" ({said['message'][:_LONGEST_MESSAGE].strip()})" if kind and said.get("message") else ""
        # The kubelet tells of its own decision only once the containers are dead, and so too late to date it.
        is_dated = disruption and said.get("lastTransitionTime") and kind != "Evicted"
        return Stop(seconds(said["lastTransitionTime"]) if is_dated else 0, cause + detail, kind)
    if deadline := metadata.get("deletionTimestamp"):
        return Stop(min(now, seconds(deadline) - metadata.get("deletionGracePeriodSeconds", 0)), "deleted")
    return None


def exits_of(status: Body, trainers: Sequence[str]) -> list[TrainerExit]:
    """The first trainer's last two ends. The others count only where they fail."""
    ends = (
        (name, state.get("terminated", {}))
        for name in trainers
        for state in states(status.get("containerStatuses"), name)
    )
    found = [
        TrainerExit(end["exitCode"], seconds(end["finishedAt"]), reason=end.get("reason", ""))
        for name, end in ends
        if end.get("finishedAt") and (name == trainers[0] or end["exitCode"])
    ]
    # Trainers that run side by side share one life, which their first failure ends.
    return found if len(trainers) == 1 else sorted(found, key=lambda end: (not end.code, end.at))[:1]


def running_since(status: Body, trainer: str) -> float | None:
    started = (
        (states(status.get("containerStatuses"), trainer) or [{}])[-1].get("running", {}).get("startedAt")
    )
    return seconds(started) if started else None


def has_ended(body: Body) -> bool:
    return body.get("status", {}).get("phase") in ("Succeeded", "Failed")


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def states(statuses: list[Body] | None, container: str) -> list[Body]:
    """A container's previous state and its present one."""
    named = (each for each in statuses or () if each["name"] == container)
    return [each.get(key, {}) for each in named for key in ("lastState", "state")]


def agent_ended_first(status: Body, trainer: str) -> bool:
    """The kubelet does not restart a sidecar once the trainer has ended, as it may during a back-off."""
    agent_end = _last_end(status.get("initContainerStatuses"), names.AGENT_CONTAINER)
    trainer_end = _last_end(status.get("containerStatuses"), trainer)
    # When the grace period runs out both are ended at once, and a large trainer takes longer to die.
    if not (agent_end and trainer_end) or trainer_end.get("exitCode") == _KILLED:
        return False
    return seconds(agent_end["finishedAt"]) < seconds(trainer_end["finishedAt"])


def _last_end(statuses: list[Body] | None, container: str) -> Body | None:
    ends = (state.get("terminated", {}) for state in reversed(states(statuses, container)))
    return next((end for end in ends if end.get("finishedAt")), None)


def _record(text: str) -> DeliveryRecord | None:
    try:
        return msgspec.json.decode(text, type=DeliveryRecord)
    except (msgspec.DecodeError, RecursionError):  # The agent was killed before it could write a record.
        return None
