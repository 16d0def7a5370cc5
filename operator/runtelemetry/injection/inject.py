"""The mutator: a pod in, a pod out."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from runtelemetry import templates
from runtelemetry.api.resource import Agent, Telemetry
from runtelemetry.contract import names, workload
from runtelemetry.contract.admission import Admission, ConsoleMethod, Notice, Pause
from runtelemetry.contract.settings import Console, Settings, Workload
from runtelemetry.injection import (
    console,
    credentials,
    image,
    maxtext,
    mesh,
    parts,
    pods,
    sidecar,
    sizing,
    variables,
    workloads,
)
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.decision import Decision, limited_containers
from runtelemetry.injection.owners import Owner
from runtelemetry.injection.pods import Json
from runtelemetry.injection.sidecar import Installation
from runtelemetry.injection.volumes import AgentVolumes
from runtelemetry.policy import destinations
from runtelemetry.policy.allow import has_allow_list
from runtelemetry.policy.limits import limits_of
from runtelemetry.policy.settings import from_effective

NO_ROOM_UNDER_POLICY = "NoRoomUnderPolicy"


@dataclass(frozen=True)
class Surroundings:
    """What is needed only for a pod that gets the agent."""

    installation: Installation
    constraints: Constraints
    job: Json | None = None  # the one that owns the pod
    pause: Pause | None = None  # that of the pod's namespace
    request: Owner | None = None  # A pod with no owner is a submission by itself, and has no UID yet.


@dataclass(frozen=True)
class Outcome:
    pod: Json
    settings: Settings | None = None  # None: the pod has no agent
    notices: tuple[Notice, ...] = ()
    refusals: tuple[Notice, ...] = ()

    @property
    def obstacles(self) -> list[Notice]:
        """A policy keeps a pod from starting by refusing it, or by adding an agent that has no room."""
        return [*self.refusals, *(each for each in self.notices if each.reason == NO_ROOM_UNDER_POLICY)]


def admit(pod: Json, decision: Decision, surroundings: Surroundings | None) -> Outcome:
    """`surroundings` may be None for a pod that wants no agent."""
    if decision.refusals:
        return Outcome(pod, None, decision.notices, decision.refusals)
    if decision.wants_agent and decision.resolution and surroundings:
        return _inject(pod, decision, decision.resolution.spec, surroundings)
    return _without_agent(pod, decision, decision.notices)


def _left_alone(original: Json, decision: Decision, why: Notice) -> Outcome:
    """What a policy did to the settings is left out, since no agent will have them."""
    notices = (each for each in decision.notices if each.reason not in ("Defaulted", "Capped", "Clamped"))
    return _without_agent(original, decision, (*notices, why))


def _without_agent(original: Json, decision: Decision, notices: tuple[Notice, ...]) -> Outcome:
    # Audit changes nothing. A pod that Warn lets through is marked, so that status can name it.
    if all(notice.policy and not notice.reason.startswith("Waived") for notice in notices):
        return Outcome(original, None, notices)
    pod = parts.without_ours(original)
    if not pod["spec"]["containers"]:  # The pod's only container has one of our names.
        return Outcome(original, None, notices)
    _mark(pod, decision, Admission(notices=notices))
    return Outcome(pod, None, notices)


def _inject(original: Json, decision: Decision, spec: Telemetry, surroundings: Surroundings) -> Outcome:
    pod = parts.without_ours(original)
    trainer = _containers(pod, decision.trainers)[0]
    seen = AgentVolumes(pod, trainer)
    settings, notices = _settings(decision, spec, seen, surroundings)
    notices = [*decision.notices, *notices, *seen.notices]
    advice = (each for one in _containers(pod, decision.trainers) for each in maxtext.coexist(one, settings))
    notices += dict.fromkeys(advice)

    asked = spec.agent or Agent()
    size = sizing.of_agent(pod, settings, asked.resources, surroundings.constraints)
    mandatory = [
        each for each in decision.policies if each.enforced and (each.spec.require or limits_of(each))
    ]
    if obstacle := image.obstacle(pod, surroundings.installation, surroundings.pause, bool(mandatory)):
        return _left_alone(original, decision, obstacle)
    if lack := sizing.lack_of_room(pod, size.resources, surroundings.constraints, surroundings.job):
        if not mandatory:
            message = f"the pod runs without telemetry: {lack}; raise that, or lower agent.resources.limits"
            return _left_alone(original, decision, Notice("NoRoomForAgent", message))
        for name in (each.name for each in mandatory):
            message = f"policy {name} needs the agent, so pods will wait for room: {lack}; raise that"
            notices.append(Notice(NO_ROOM_UNDER_POLICY, message, name))
    notices += [*size.notices, *mesh.notices(pod, settings)]

    settings, method = _add_relays(pod, decision, settings, notices)
    installation = surroundings.installation
    borrowed = credentials.borrowed_variables(spec, seen)
    agent = sidecar.agent(settings, installation, seen, borrowed, size.memory_allowance)
    notices += credentials.notices(pod, agent, spec)
    credentials.add_secrets(pod, agent, spec, any(map(has_allow_list, decision.applying)))
    common = sidecar.common_fields(
        installation, size.resources, sidecar.security_context(pod, trainer, asked.run_as_user)
    )
    # The agent goes last, so that it starts after a mesh's or GCS FUSE's sidecar and stops first.
    pod["spec"]["initContainers"].append(agent | common)
    if settings.console:
        sidecar.add_installer(pod, common)
    pod["spec"]["volumes"] += sidecar.volumes(settings)
    for name in installation.pull_secrets:
        if not pods.named(pod["spec"].setdefault("imagePullSecrets", []), name):
            pod["spec"]["imagePullSecrets"].append({"name": name})

    admission = Admission(
        notices=tuple(notices),
        console=method,
        added_millicores=int(size.requested("cpu") * 1000),
        added_memory_bytes=int(size.requested("memory")),
    )
    _mark(pod, decision, admission)
    return Outcome(pod, settings, admission.notices)


def _settings(
    decision: Decision, spec: Telemetry, seen: AgentVolumes, surroundings: Surroundings
) -> tuple[Settings, list[Notice]]:
    identity, position = workloads.locate(seen.pod, seen.trainer, decision.owners, surroundings.job)
    submission = workloads.submission(seen.pod, decision.owners) or surroundings.request
    if submission and not workloads.chosen_name(seen.pod, decision.owners):
        identity = replace(identity, run_id=_run_id(submission, surroundings.installation))
    settings = replace(from_effective(spec, identity), workload=_describe(seen, decision, submission))
    notices = []
    if settings.vertex and settings.vertex.source and not position.run_has_rank_zero:
        message = "vertex.source is read by rank 0, and this run has none; use an indexed Job or a JobSet"
        notices.append(Notice("SourceNotRead", message))
    watched = seen.watch(settings.paths) if destinations.in_use(settings) else {}
    if first := next(filter(seen.is_writable, watched), None):
        _, *others = _containers(seen.pod, decision.trainers)
        for trainer in (seen.trainer, *(each for each in others if seen.share_with(each, watched))):
            variables.set_defaults(trainer, names.trainer_variables(first))
    installation = surroundings.installation
    settings = replace(
        _with_folder_mounted(settings, seen, notices),
        paths=tuple(watched.values()),
        shared_paths=tuple(theirs for path, theirs in watched.items() if seen.is_shared(path)),
        cloud_logging=settings.cloud_logging
        and replace(
            settings.cloud_logging,
            cluster_name=installation.cluster_name,
            cluster_location=installation.cluster_location,
        ),
        resource=decision.resource.name if decision.resource else "",
        container=seen.trainer["name"],
        other_trainers=tuple(decision.trainers[1:]),
        grace_seconds=seen.pod["spec"].get("terminationGracePeriodSeconds", 30),
        controller=installation.controller,
    )
    return settings, notices


def _containers(pod: Json, wanted: Sequence[str]) -> list[Json]:
    by_name = {each["name"]: each for each in pod["spec"]["containers"]}
    return [by_name[name] for name in wanted]


def _run_id(submission: Owner, installation: Installation) -> str:
    if not submission.uid:
        return "RUN_ID"  # This is a manifest that is only being explained.
    if submission.created_at is None:  # We may not read it, and its reference has no time.
        return submission.uid[:8]
    is_older = submission.created_at < installation.run_ids_since
    return "" if is_older else workload.run_id(submission.created_at, submission.uid)


def _describe(seen: AgentVolumes, decision: Decision, submission: Owner | None) -> Workload:
    trainer, owner = seen.trainer, submission if decision.owners else None
    found = workload.described(
        (each.get("image", "") for each in _containers(seen.pod, decision.trainers)),
        [*(trainer.get("command") or ()), *(trainer.get("args") or ())],
        (owner and owner.labels) or pods.labels_of(seen.pod),
        pods.literal_variables(trainer),
    )
    if owner is None:
        return replace(found, api_version="v1", kind="Pod")
    return replace(found, api_version=owner.api_version, kind=owner.kind, name=owner.name, uid=owner.uid)


def _with_folder_mounted(settings: Settings, seen: AgentVolumes, notices: list[Notice]) -> Settings:
    """A file:// destination is a folder on one of the trainer's volumes."""
    storage = settings.storage
    if not storage or not storage.url.startswith("file://"):
        return settings
    folder = templates.render(storage.url, {"namespace": settings.identity.namespace}).removeprefix("file://")
    if not seen.is_writable(folder):
        remedy = f"mount a writable volume at {folder} in container {seen.trainer['name']}"
        notices.append(Notice("StorageNotMounted", f"nothing can be stored: {remedy}"))
        # The agent fails on its read-only file system, and so counts what was not stored.
        return settings
    return replace(settings, storage=replace(storage, url=f"file://{seen.mirror(folder, writable=True)}"))


def _add_relays(
    pod: Json, decision: Decision, settings: Settings, notices: list[Notice]
) -> tuple[Settings, ConsoleMethod]:
    if settings.console is None:
        return settings, "Off"
    trainers = _containers(pod, decision.trainers)
    limited = (
        each for policy in decision.applying for each in limited_containers(pod, decision.trainers, policy)
    )
    wrapped = []
    for name, container in {each["name"]: each for each in (*trainers, *limited)}.items():
        entrypoint = console.entrypoint_of(container, decision.entrypoints)
        if not (obstacle := console.obstacle(pod, container | entrypoint)):
            container.update(entrypoint)
            console.wrap(container, settings)
            wrapped.append(name)
        elif name in decision.trainers:  # Under an enforced limit, the pod was refused.
            notices.append(console.hint(container, settings.console, obstacle))
    if trainers[0]["name"] in wrapped:
        return settings, "Relay"
    method: ConsoleMethod = "Off" if settings.console == Console() else "Hints"
    return settings if wrapped else replace(settings, console=None), method


def _mark(pod: Json, decision: Decision, admission: Admission) -> None:
    labels = pod["metadata"]["labels"]
    added_label = not labels.get(names.NAME_LABEL)
    if added_label:
        labels[names.NAME_LABEL] = decision.resource.name if decision.resource else decision.asked_for
    policies = tuple(sorted(policy.name for policy in decision.policies))
    admission = replace(
        admission, policies=policies, is_training=decision.is_training, added_label=added_label
    )
    record = msgspec.json.encode(admission).decode()
    pod["metadata"]["annotations"] = pods.annotations_of(pod) | {names.ADMISSION_ANNOTATION: record}
