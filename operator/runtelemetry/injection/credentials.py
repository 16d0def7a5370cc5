"""The agent's credentials: from the Secrets that the spec names, or else borrowed from the trainer."""

from runtelemetry.api.resource import Telemetry
from runtelemetry.injection import parts, pods, variables
from runtelemetry.injection.pods import Json
from runtelemetry.injection.volumes import AgentVolumes
from runtelemetry.policy import destinations
from runtelemetry.policy.destinations import Credentials

_FOLDER = "/.runtelemetry/credentials"


def borrowed_variables(spec: Telemetry, seen: AgentVolumes) -> list[Json]:
    """The trainer's cloud identity, for each cloud that no Secret serves. It may add to `seen.mounts`."""
    served = {kind for kinds in _secrets(spec).values() for kind in kinds}
    wanted = {kind for each in destinations.in_use(spec) for kind in each.credentials} - served
    files = {name for kind in wanted for name in kind.borrowed_files}
    return [
        *variables.with_dependencies(
            seen.trainer, (name for kind in wanted for name in kind.borrowed_values)
        ),
        *(
            {"name": name, "value": seen.mirror(path)}
            for name, path in pods.literal_variables(seen.trainer).items()
            if name in files and seen.can_mirror(path)
        ),
    ]


def add_secrets(pod: Json, agent: Json, spec: Telemetry, under_allow_list: bool) -> None:
    """Every reference is optional: a missing Secret must fail the upload, and not the pod's start."""
    if not (secrets := _secrets(spec)):
        return
    sources = [{"secret": {"name": name, "optional": True}} for name in secrets]
    pod["spec"]["volumes"].append({"name": parts.CREDENTIALS_VOLUME, "projected": {"sources": sources}})
    agent["volumeMounts"].append({"name": parts.CREDENTIALS_VOLUME, "mountPath": _FOLDER, "readOnly": True})
    if not under_allow_list:
        agent["envFrom"] = [{"secretRef": {"name": name, "optional": True}} for name in secrets]
        return
    # A key such as AWS_ENDPOINT_URL or HTTPS_PROXY would be a way round the allow-list.
    agent["env"] += [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key, "optional": True}}}
        for name, kinds in secrets.items()
        for kind in kinds
        for key in kind.secret_keys
    ]


def _secrets(spec: Telemetry) -> dict[str, list[Credentials]]:
    """What each Secret supplies, by its name."""
    found: dict[str, list[Credentials]] = {}
    for destination in destinations.in_use(spec):
        if name := destination.secret(destination.section(spec)):
            found.setdefault(name, []).extend(destination.credentials)
    return found
