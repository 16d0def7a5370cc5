"""Building the agent's container, and the step that installs the relay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from runtelemetry.contract import names
from runtelemetry.contract.names import MEMORY_ALLOWANCE_VARIABLE, MEMORY_LIMIT_VARIABLE
from runtelemetry.contract.settings import Controller, Settings
from runtelemetry.injection import parts, pods, variables
from runtelemetry.injection.pods import Json
from runtelemetry.injection.volumes import AgentVolumes

_API_TOKEN_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"
_IMAGE_USER = 65532
_OTHER_DEFAULT_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)


@dataclass(frozen=True)
class Installation:
    """What the chart decides, and a tenant cannot."""

    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    controller: Controller | None = None
    cluster_name: str = ""
    cluster_location: str = ""
    architectures: Sequence[str] = ()  # Those that the image is built for. Empty means that it is not known.
    owner_kinds: Sequence[str] = ()  # Further kinds that we may read, as KIND.GROUP.
    run_ids_since: float = 0  # A workload from before this began without a run id, and goes on so.


def security_context(pod: Json, trainer: Json, asked_user: int | None) -> Json:
    """The least that can read the trainer's files. It asks for nothing that the trainer could not have."""
    own = trainer.get("securityContext") or {}
    declared = (pod["spec"].get("securityContext") or {}) | own
    non_root = declared.get("runAsNonRoot", False)
    user = declared.get("runAsUser") if asked_user is None else asked_user
    context: Json = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True}
    context |= {key: declared[key] for key in ("runAsGroup", "seLinuxOptions") if key in declared}
    # Some admission rules demand a seccomp profile, and others refuse any. A pod's own is inherited.
    if (own.get("seccompProfile") or {}).get("type") not in (None, "Unconfined"):
        context["seccompProfile"] = own["seccompProfile"]
    if user or non_root:
        return context | {
            "runAsUser": user or _IMAGE_USER,
            "runAsNonRoot": True,
            "capabilities": {"drop": ["ALL"]},
        }
    capabilities = _capabilities_of_root(own.get("capabilities") or {})
    return context | {"runAsUser": 0, "runAsNonRoot": False, "capabilities": capabilities}


def _capabilities_of_root(trainers: Json) -> Json:
    """The image's user is unknown, and only DAC_OVERRIDE reads another user's temporary files."""
    added, dropped = (
        {name.upper().removeprefix("CAP_") for name in trainers.get(key) or ()} for key in ("add", "drop")
    )
    if not dropped & {"ALL", "DAC_OVERRIDE"}:
        # Runtimes grant it by default. Keeping it needs no permission, while adding it back may.
        return {"drop": list(_OTHER_DEFAULT_CAPABILITIES)}
    return {"drop": ["ALL"]} | ({"add": ["DAC_OVERRIDE"]} if "DAC_OVERRIDE" in added else {})


def common_fields(installation: Installation, resources: Json, security: Json) -> Json:
    return {
        "image": installation.image,
        "imagePullPolicy": installation.pull_policy,
        "resources": resources,
        "securityContext": security,
    }


def add_installer(pod: Json, common: Json) -> None:
    """Have the relay copied into the pod before anything needs it. The agent is the last init container."""
    command = ["runtelemetry", "install-relay", names.RELAY_DIR]
    mount = {"name": parts.RELAY_VOLUME, "mountPath": names.RELAY_DIR}
    containers = pod["spec"]["initContainers"]
    *earlier, agent = containers
    if any(pods.named(each.get("volumeMounts"), parts.RELAY_VOLUME) for each in earlier):
        mounts = [mount, _no_api_token()]
        containers.insert(
            0, {"name": names.INSTALLER_CONTAINER, "command": command, "volumeMounts": mounts} | common
        )
    else:
        # An init container would cost a second. The kubelet starts nothing further until this hook has ended.
        agent["lifecycle"] = {"postStart": {"exec": {"command": command}}}
        agent["volumeMounts"].append(mount)


def agent(
    settings: Settings,
    installation: Installation,
    seen: AgentVolumes,
    borrowed: list[Json],
    memory_allowance: int,
) -> Json:
    container: Json = {
        "name": names.AGENT_CONTAINER,
        "restartPolicy": "Always",
        "command": ["runtelemetry", "agent"],
        "env": [
            *variables.copies(seen.trainer, referred_to=seen.needed_variables),
            *borrowed,
            *_own_variables(settings, installation),
            {"name": MEMORY_ALLOWANCE_VARIABLE, "value": str(memory_allowance)},
            {"name": MEMORY_LIMIT_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}},
        ],
        "volumeMounts": [
            *seen.mounts,
            {"name": parts.STATE_VOLUME, "mountPath": names.STATE_DIR},
            {"name": parts.TOKEN_VOLUME, "mountPath": names.TOKEN_DIR, "readOnly": True},
            _no_api_token(),
        ],
    }
    if settings.console:
        container["volumeMounts"].append({"name": parts.CONSOLE_VOLUME, "mountPath": names.CONSOLE_DIR})
    return container


def volumes(settings: Settings) -> list[Json]:
    token = {
        "serviceAccountToken": {"audience": names.TOKEN_AUDIENCE, "expirationSeconds": 3600, "path": "token"}
    }
    scratch = [parts.STATE_VOLUME, *([parts.CONSOLE_VOLUME, parts.RELAY_VOLUME] if settings.console else [])]
    return [
        *({"name": name, "emptyDir": {}} for name in scratch),
        {"name": parts.TOKEN_VOLUME, "projected": {"sources": [token]}},
    ]


def _no_api_token() -> Json:
    # Kubernetes mounts the pod's API token into each container that has nothing at this path.
    return {"name": parts.TOKEN_VOLUME, "mountPath": _API_TOKEN_DIR, "readOnly": True}


def _own_variables(settings: Settings, installation: Installation) -> list[Json]:
    values = {"HOME": names.STATE_DIR, "TMPDIR": names.STATE_DIR, **installation.environment}
    from_pod = {
        names.POD_NAME_VARIABLE: "metadata.name",
        names.POD_UID_VARIABLE: "metadata.uid",
        names.POD_ADDRESS_VARIABLE: "status.podIP",
        names.NODE_VARIABLE: "spec.nodeName",
    }
    # The escape keeps the kubelet from expanding a name such as $(AWS_SECRET_ACCESS_KEY) in the JSON.
    settings_json = msgspec.json.encode(settings).decode().replace("$", "\\u0024")
    return [
        *({"name": name, "value": variables.literal(value)} for name, value in values.items()),
        *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in from_pod.items()),
        {"name": names.SETTINGS_VARIABLE, "value": settings_json},
    ]
