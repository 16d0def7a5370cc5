"""Building our two containers. Adding them to the pod is `inject`'s job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from runtelemetry.contract import names
from runtelemetry.contract.settings import Controller, Settings
from runtelemetry.injection import parts, variables
from runtelemetry.injection.pods import Json
from runtelemetry.injection.volumes import AgentVolumes

_API_TOKEN_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"
_IMAGE_USER = 65532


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


def security_context(pod: Json, trainer: Json, asked_user: int | None) -> Json:
    """The least that can read the trainer's files, within the pod's own level of Pod Security."""
    declared = (pod["spec"].get("securityContext") or {}) | (trainer.get("securityContext") or {})
    non_root = declared.get("runAsNonRoot", False)
    user = declared.get("runAsUser") if asked_user is None else asked_user
    context: Json = {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "capabilities": {"drop": ["ALL"]},
    }
    context |= {key: declared[key] for key in ("runAsGroup", "seLinuxOptions") if key in declared}
    if user or non_root:
        return context | {"runAsUser": user or _IMAGE_USER, "runAsNonRoot": True}
    # The image's user is unknown, and temporary files are readable by their owner alone.
    context["capabilities"]["add"] = ["DAC_OVERRIDE"]
    return context | {"runAsUser": 0, "runAsNonRoot": False}


def common_fields(installation: Installation, resources: Json, security: Json) -> Json:
    return {
        "image": installation.image,
        "imagePullPolicy": installation.pull_policy,
        "resources": resources,
        "securityContext": security,
    }


def installer() -> Json:
    return {
        "name": names.INSTALLER_CONTAINER,
        "command": ["runtelemetry", "install-relay", names.RELAY_DIR],
        "volumeMounts": [{"name": parts.RELAY_VOLUME, "mountPath": names.RELAY_DIR}, _no_api_token()],
    }


def agent(settings: Settings, installation: Installation, seen: AgentVolumes, borrowed: list[Json]) -> Json:
    container: Json = {
        "name": names.AGENT_CONTAINER,
        "restartPolicy": "Always",
        "command": ["runtelemetry", "agent"],
        "env": [
            *variables.with_dependencies(seen.trainer, seen.needed_variables),
            *borrowed,
            *_own_variables(settings, installation),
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
    from_pod = {names.POD_NAME_VARIABLE: "metadata.name", names.POD_UID_VARIABLE: "metadata.uid"}
    # The escape keeps the kubelet from expanding a name such as $(AWS_SECRET_ACCESS_KEY) in the JSON.
    settings_json = msgspec.json.encode(settings).decode().replace("$", "\\u0024")
    return [
        *({"name": name, "value": variables.literal(value)} for name, value in values.items()),
        *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in from_pod.items()),
        {"name": names.SETTINGS_VARIABLE, "value": settings_json},
    ]
