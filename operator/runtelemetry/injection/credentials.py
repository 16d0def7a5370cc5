"""The agent's credentials: from the Secrets that the spec names, or else borrowed from the trainer."""

from runtelemetry.api.resource import Telemetry
from runtelemetry.contract import names
from runtelemetry.contract.admission import Notice
from runtelemetry.injection import parts, pods, variables
from runtelemetry.injection.pods import Json
from runtelemetry.injection.volumes import AgentVolumes
from runtelemetry.policy import destinations
from runtelemetry.policy.destinations import Credentials

(_GOOGLE_FILE,) = destinations.GOOGLE.borrowed_files


def borrowed_variables(spec: Telemetry, seen: AgentVolumes) -> list[Json]:
    """The trainer's cloud identities, but for one that a Secret replaces. It may add to `seen.mounts`."""
    wanted = {kind for each in destinations.in_use(spec) for kind in each.credentials}
    if _store_with_secret(spec) == "s3":
        wanted.discard(destinations.AWS)  # The trainer's region and role would be those of another account.
    names_files = {name for kind in wanted for name in kind.borrowed_files}
    files = {
        name: seen.mirror(path)
        for name, path in pods.literal_variables(seen.trainer).items()
        if name in names_files and seen.can_mirror(path)
    }
    if _GOOGLE_FILE in files:
        seen.mirror_federation_tokens()
    return [
        *variables.copies(seen.trainer, (name for kind in wanted for name in kind.borrowed_values)),
        *({"name": name, "value": path} for name, path in files.items()),
    ]


def notices(pod: Json, agent: Json, spec: Telemetry) -> list[Notice]:
    uses_google = spec.vertex or spec.cloud_logging or _store_scheme(spec) == "gs"
    has_key = pods.named(agent["env"], _GOOGLE_FILE) or _store_with_secret(spec) == "gs"
    if not (pod["spec"].get("hostNetwork") and uses_google) or has_key:
        return []
    message = (
        "this pod has hostNetwork, which bypasses Workload Identity; grant the Google roles to the node's"
        " service account"
    )
    return [Notice("NodeIdentityUsed", message)]


def add_secrets(pod: Json, agent: Json, spec: Telemetry, under_allow_list: bool) -> None:
    """Every reference is optional: a missing Secret must fail the upload, and not the pod's start."""
    if not (secrets := _secrets(spec)):
        return
    sources = [{"secret": {"name": name, "optional": True}} for name in secrets]
    pod["spec"]["volumes"].append({"name": parts.CREDENTIALS_VOLUME, "projected": {"sources": sources}})
    agent["volumeMounts"].append(
        {"name": parts.CREDENTIALS_VOLUME, "mountPath": names.CREDENTIALS_DIR, "readOnly": True}
    )
    agent["env"].append({"name": names.SECRET_NAME_VARIABLE, "value": ", ".join(secrets)})
    if not under_allow_list:  # A key such as AWS_ENDPOINT_URL or HTTPS_PROXY would be a way round the list.
        agent["envFrom"] = [{"secretRef": {"name": name, "optional": True}} for name in secrets]
    # What was borrowed would hide a key of `envFrom`. Of two entries in `env`, the later wins.
    agent["env"] += [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key, "optional": True}}}
        for name, kinds in secrets.items()
        for kind in kinds
        for key in kind.secret_keys
        if under_allow_list or pods.named(agent["env"], key)
    ]


def _store_scheme(spec: Telemetry) -> str:
    return (spec.storage.url or "").partition(":")[0] if spec.storage else ""


def _store_with_secret(spec: Telemetry) -> str:
    return _store_scheme(spec) if spec.storage and spec.storage.credentials_secret else ""


def _secrets(spec: Telemetry) -> dict[str, list[Credentials]]:
    """What each Secret supplies, by its name."""
    found: dict[str, list[Credentials]] = {}
    for destination in destinations.in_use(spec):
        if name := destination.secret(destination.section(spec)):
            found.setdefault(name, []).extend(destination.credentials)
    return found
