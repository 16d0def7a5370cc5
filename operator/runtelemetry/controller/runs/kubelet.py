"""Reading what the kubelet and the scheduler say in a pod's status."""

from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from runtelemetry.contract import names
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.injection import parts, pods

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
