"""Building our two containers. Adding them to the pod is `inject`'s job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from runtelemetry.contract import names
from runtelemetry.contract.settings import Controller, Settings
from runtelemetry.injection import parts, pods, variables
from runtelemetry.injection.pods import Json
from runtelemetry.injection.volumes import AgentVolumes

_CREDENTIALS_DIR = "/.runtelemetry/credentials"
_API_TOKEN_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"
_IMAGE_USER = 65532

# What cloud identity webhooks and users give the trainer, and the agent needs to be the same principal.
_IDENTITY_FILES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
_IDENTITY_VALUES = (
    "AWS_ROLE_ARN",
    "AWS_STS_REGIONAL_ENDPOINTS",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    *_REGION,
)
_CREDENTIAL_KEYS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "GOOGLE_APPLICATION_CREDENTIALS",
    *_REGION,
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


def agent(
    settings: Settings, installation: Installation, seen: AgentVolumes, secret: str | None, restricted: bool
) -> Json:
    """`restricted` says that a policy limits where data may go."""
    borrowed = [] if secret else _trainers_identity(seen)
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
    if secret:
        _add_secret(container, secret, restricted)
    return container


def volumes(settings: Settings, secret: str | None) -> list[Json]:
    token = {
        "serviceAccountToken": {"audience": names.TOKEN_AUDIENCE, "expirationSeconds": 3600, "path": "token"}
    }
    scratch = [parts.STATE_VOLUME, *([parts.CONSOLE_VOLUME, parts.RELAY_VOLUME] if settings.console else [])]
    return [
        *({"name": name, "emptyDir": {}} for name in scratch),
        {"name": parts.TOKEN_VOLUME, "projected": {"sources": [token]}},
        *(
            [{"name": parts.CREDENTIALS_VOLUME, "secret": {"secretName": secret, "optional": True}}]
            if secret
            else []
        ),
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


def _trainers_identity(seen: AgentVolumes) -> list[Json]:
    files = {
        name: path for name, path in pods.literal_variables(seen.trainer).items() if name in _IDENTITY_FILES
    }
    return [
        *variables.with_dependencies(seen.trainer, _IDENTITY_VALUES),
        *(
            {"name": name, "value": seen.mirror(path)}
            for name, path in files.items()
            if seen.can_mirror(path)
        ),
    ]


def _add_secret(container: Json, secret: str, restricted: bool) -> None:
    # Every reference is optional: a missing Secret must fail the upload, and not the pod's start.
    container["volumeMounts"].append(
        {"name": parts.CREDENTIALS_VOLUME, "mountPath": _CREDENTIALS_DIR, "readOnly": True}
    )
    if not restricted:
        container["envFrom"] = [{"secretRef": {"name": secret, "optional": True}}]
        return
    # A key such as AWS_ENDPOINT_URL or HTTPS_PROXY would be a way round the allow-list.
    container["env"] += [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key, "optional": True}}}
        for key in _CREDENTIAL_KEYS
    ]
