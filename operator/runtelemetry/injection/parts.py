"""The names of all that we add to a pod, and its removal.

A pod may come with our parts already in it: on reinvocation, as a copy of a running pod, or forged. They
are always taken out and built again, so no marker has to be trusted.
"""

import re

import msgspec

from runtelemetry.contract import names
from runtelemetry.injection import pods
from runtelemetry.injection.pods import Json
from runtelemetry.relay.launch import unwrap

CONTAINERS = (names.AGENT_CONTAINER, names.INSTALLER_CONTAINER)

STATE_VOLUME = "runtelemetry-state"
CONSOLE_VOLUME = "runtelemetry-console"
RELAY_VOLUME = "runtelemetry-relay"
TOKEN_VOLUME = "runtelemetry-token"
CREDENTIALS_VOLUME = "runtelemetry-credentials"
PATH_VOLUME = "runtelemetry-path-{}"

_OUR_VOLUME = re.compile(
    "|".join(
        (
            STATE_VOLUME,
            CONSOLE_VOLUME,
            RELAY_VOLUME,
            TOKEN_VOLUME,
            CREDENTIALS_VOLUME,
            PATH_VOLUME.format("[0-9]+"),
        )
    )
)


def own_labels(pod: Json) -> dict[str, str]:
    """The pod's labels as its owner gave them."""
    admission = pods.admission_of(pod)
    labels = dict(pods.labels_of(pod))
    if admission and admission.added_label:
        labels.pop(names.NAME_LABEL, None)
    return labels


def without_ours(pod: Json) -> Json:
    """A copy of the pod. Variables stay: they are only ever added where unset, so a second pass adds none."""
    copy = msgspec.json.decode(msgspec.json.encode(pod), type=Json)  # several times faster than deepcopy
    copy["metadata"]["labels"] = own_labels(pod)
    spec = copy["spec"]
    for key in ("initContainers", "containers"):
        spec[key] = [container for container in spec.get(key) or () if container["name"] not in CONTAINERS]
        for container in spec[key]:
            if container.get("command"):
                container["command"] = unwrap(container["command"])
            if mounts := container.get("volumeMounts"):
                container["volumeMounts"] = [
                    mount for mount in mounts if not _OUR_VOLUME.fullmatch(mount["name"])
                ]
    spec["volumes"] = [
        volume for volume in spec.get("volumes") or () if not _OUR_VOLUME.fullmatch(volume["name"])
    ]
    return copy
