"""What the webhook decided about a pod. It is kept in an annotation, for people and for the controller."""

from typing import Literal

from runtelemetry.contract import Wire

ConsoleMethod = Literal["Off", "Relay", "Hints"]

# Process 1 of the agent's container keeps the agent's memory within these two, which are in bytes.
MEMORY_ALLOWANCE_VARIABLE = "RUNTELEMETRY_MEMORY_ALLOWANCE"  # It holds in a container with no limit too.
MEMORY_LIMIT_VARIABLE = "RUNTELEMETRY_MEMORY_LIMIT"  # The kubelet fills in the container's real limit.


class Notice(Wire, frozen=True):
    """Something that a user should hear about: it becomes a warning, an Event or a line of status."""

    reason: str  # CamelCase, as in an Event
    message: str
    policy: str = ""  # the ClusterTelemetryPolicy behind it


class Admission(Wire, frozen=True):
    policies: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    console: ConsoleMethod = "Off"
    is_training: bool = True  # if not, only a policy that selects it by label covers it
    added_label: bool = False  # the pod came without our label
    # Added after a queueing system has counted the job's template.
    added_millicores: int = 0
    added_memory_bytes: int = 0
