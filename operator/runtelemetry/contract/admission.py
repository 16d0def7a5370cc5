"""What the webhook decided about a pod. It is kept in an annotation, for people and for the controller."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec

from runtelemetry.contract.wire import Wire

ConsoleMethod = Literal["Off", "Relay", "Hints"]


class Notice(Wire, frozen=True):
    """Something that a user should hear about: it becomes a warning, an Event or a line of status."""

    reason: str  # CamelCase, as in an Event
    message: str
    policy: str = ""  # the ClusterTelemetryPolicy behind it

    @property
    def concerns_tenant(self) -> bool:
        """A policy that only fills in what a tenant left open gives that tenant nothing to do."""
        return not self.reason.endswith(("Defaulted", "Capped"))


class Admission(Wire, frozen=True):
    policies: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    console: ConsoleMethod = "Off"
    is_training: bool = True  # if not, only a policy that selects it by label covers it
    added_label: bool = False  # the pod came without our label
    # Added after a queueing system has counted the job's template.
    added_millicores: int = 0
    added_memory_bytes: int = 0


class Pause(Wire, frozen=True):
    """Why the pods of one namespace are not injected for now.

    The controller keeps these in a ConfigMap, under the namespaces' names, and the webhook reads them.
    """

    image: str
    reason: str  # The kubelet's word for the failure, such as ImagePullBackOff.
    message: str
    pod_uid: str  # If this pod's agent starts after all, the pause is over.
    until: float  # In seconds since the epoch.


def pauses_in(config_map: Mapping[str, Any] | None, now: float) -> dict[str, Pause]:
    """The pauses in force. They run out by themselves, so a dead controller leaves none behind."""
    found = {}
    for namespace, text in ((config_map or {}).get("data") or {}).items():
        with suppress(msgspec.DecodeError):
            found[namespace] = msgspec.json.decode(text, type=Pause)
    return {namespace: pause for namespace, pause in found.items() if pause.until > now}
