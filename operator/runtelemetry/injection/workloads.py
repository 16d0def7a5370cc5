"""The workload kinds. A new kind is one entry in WORKLOADS, from which the chart's rules are generated."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from runtelemetry.contract import names
from runtelemetry.contract.settings import Identity
from runtelemetry.injection import pods, ranks
from runtelemetry.injection.pods import Json
from runtelemetry.injection.ranks import ARGO, JOBSET, KUBEFLOW, LWS, TRAINJOB_STEP

Marks = Mapping[str, str]

_ROLE_OF_FIELD = {"leaderTemplate": "leader", "workerTemplate": "worker", "headGroupSpec": "head"}


class Template(NamedTuple):
    body: Json
    role: str = ""  # its name among the workload's templates, such as "worker"
    position: int = 0
    owner: Json | None = None  # the Job, or the like, whose `spec.template` it is


def _find(node: Any, steps: list[str], found: Template) -> Iterator[Template]:
    """Follow a dotted path, in which `*` is every item of a list or mapping."""
    if not node:
        return
    if not steps:
        yield found._replace(body=node)
    elif steps[0] == "*":
        roles = (
            node
            if isinstance(node, dict)
            else (item.get("name") or item.get("groupName", "") for item in node)
        )
        for position, (role, item) in enumerate(
            zip(roles, node.values() if isinstance(node, dict) else node, strict=True)
        ):
            yield from _find(item, steps[1:], found._replace(role=role.lower(), position=position))
    else:
        owner = node if steps == ["spec", "template"] else found.owner
        role = _ROLE_OF_FIELD.get(steps[0], found.role)
        yield from _find(node.get(steps[0]), steps[1:], found._replace(owner=owner, role=role))


def _argo_pod_metadata(workflow: Json) -> list[Json]:
    return [workflow["spec"].setdefault("podMetadata", {})]


def _trainjob_jobset_metadata(trainjob: Json) -> list[Json]:
    """A TrainJob's pods are described in its runtime, so the label goes by way of its JobSet."""
    patches = trainjob["spec"].setdefault("runtimePatches", [])
    ours = next((patch for patch in patches if patch.get("manager") == names.NAME_LABEL), None)
    if ours is None:
        patches.append(
            ours := {"manager": names.NAME_LABEL, "trainingRuntimeSpec": {"template": {"metadata": {}}}}
        )
    # Before version 2.2 it was spec.labels. The API server prunes whichever of the two it does not know.
    return [ours["trainingRuntimeSpec"]["template"]["metadata"], trainjob["spec"]]


@dataclass(frozen=True)
class Workload:
    kind: str
    group: str
    plural: str
    run_label: str  # the pod label that shows the kind and holds the run's name
    position: Callable[[ranks.Facts], ranks.Position]
    template_paths: tuple[str, ...] = ()
    first_pod: Callable[[Template], Marks] = lambda _: {}  # the marks on a template's first pod, for previews
    other_metadata: Callable[[Json], list[Json]] = lambda _: []  # where else labels for its pods are declared
    recognises: Callable[[Marks], bool] = lambda _: True  # for kinds that share a run_label
    container: str = ""  # what the kind calls its training container
    stamps_run_name: bool = False  # its pods do not otherwise carry its name
    can_relabel: bool = False  # a change to its templates neither fails nor restarts pods

    def templates(self, body: Json) -> list[Template]:
        return [found for path in self.template_paths for found in _find(body, path.split("."), Template({}))]


# The first match wins, so a kind comes before the kinds that it is built from.
WORKLOADS = (
    Workload(
        "TrainJob",
        "trainer.kubeflow.org",
        "trainjobs",
        JOBSET + "jobset-name",
        ranks.of_jobset,
        first_pod=lambda _: {TRAINJOB_STEP: "trainer", ranks.COMPLETION_INDEX: "0"},
        other_metadata=_trainjob_jobset_metadata,
        recognises=lambda marks: TRAINJOB_STEP in marks,
        container="node",
    ),
    Workload(
        "JobSet",
        "jobset.x-k8s.io",
        "jobsets",
        JOBSET + "jobset-name",
        ranks.of_jobset,
        ("spec.replicatedJobs.*.template.spec.template",),
        lambda it: {
            JOBSET + "replicatedjob-name": it.role,
            JOBSET + "job-global-index": str(it.position),
            ranks.COMPLETION_INDEX: "0",
        },
    ),
    Workload(
        "MPIJob",
        "kubeflow.org",
        "mpijobs",
        KUBEFLOW + "job-name",
        ranks.of_mpi_job,
        ("spec.mpiReplicaSpecs.*.template",),
        lambda it: (
            {KUBEFLOW + "job-role": it.role}
            | ({KUBEFLOW + "replica-index": "0"} if it.role == "worker" else {})
        ),
        recognises=lambda marks: marks.get(KUBEFLOW + "job-role") in ("launcher", "worker"),
    ),
    Workload(
        "PyTorchJob",
        "kubeflow.org",
        "pytorchjobs",
        KUBEFLOW + "job-name",
        ranks.of_pytorch_job,
        ("spec.pytorchReplicaSpecs.*.template",),
        lambda it: {KUBEFLOW + "replica-type": it.role},
        container="pytorch",
    ),
    Workload(
        "RayJob",
        "ray.io",
        "rayjobs",
        "ray.io/cluster",
        ranks.of_ray,
        ("spec.rayClusterSpec.headGroupSpec.template", "spec.rayClusterSpec.workerGroupSpecs.*.template"),
        lambda it: {
            "ray.io/node-type": it.role,
            "ray.io/group": it.role,
            "ray.io/worker-group-replica-index": "0",
        },
        stamps_run_name=True,
    ),
    Workload(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io",
        "leaderworkersets",
        LWS + "name",
        ranks.of_leader_worker_set,
        ("spec.leaderWorkerTemplate.leaderTemplate", "spec.leaderWorkerTemplate.workerTemplate"),
        lambda it: {LWS + "worker-index": "1" if it.role == "worker" else "0"},
    ),
    Workload(
        "Job",
        "batch.volcano.sh",
        "jobs",
        "volcano.sh/job-name",
        ranks.of_volcano,
        ("spec.tasks.*.template",),
        lambda it: {"volcano.sh/task-spec": it.role},
    ),
    Workload(
        "Workflow",
        "argoproj.io",
        "workflows",
        ARGO + "workflow",
        ranks.of_argo,
        other_metadata=_argo_pod_metadata,
        container="main",
    ),
    Workload("Job", "batch", "jobs", "batch.kubernetes.io/job-name", ranks.of_job, ("spec.template",)),
    Workload(  # each Job that it starts is a run
        "CronJob",
        "batch",
        "cronjobs",
        "batch.kubernetes.io/job-name",
        ranks.of_job,
        ("spec.jobTemplate.spec.template",),
        can_relabel=True,
    ),
)


def workload_of(body: Json) -> Workload | None:
    """The entry for a workload object."""
    group = body.get("apiVersion", "").partition("/")[0]
    return next((each for each in WORKLOADS if (each.group, each.kind) == (group, body.get("kind"))), None)


def _marks(pod: Json, job: Json | None) -> Marks:
    return pods.labels_of(job or {}) | pods.annotations_of(pod) | pods.labels_of(pod)


def workload_of_pod(pod: Json, job: Json | None = None) -> Workload | None:
    labels, marks = pods.labels_of(pod), _marks(pod, job)
    return next((each for each in WORKLOADS if each.run_label in labels and each.recognises(marks)), None)


def is_helper(pod: Json) -> bool:
    """Whether a workload's controller made this pod for a chore of its own."""
    labels, containers = pods.labels_of(pod), pod["spec"]["containers"]
    return not pods.wants_accelerator(pod) and (
        labels.get(JOBSET + "replicatedjob-name") in ("dataset-initializer", "model-initializer")
        or labels.get("ray.io/node-type") == "redis-cleanup"
        or containers[0]["name"] == "ray-job-submitter"
        or ARGO + "component" in labels
    )


def default_container(pod: Json) -> Json:
    containers: list[Json] = pod["spec"]["containers"]
    workload = workload_of_pod(pod)
    return (
        pods.named(containers, pods.annotations_of(pod).get("kubectl.kubernetes.io/default-container"))
        or pods.named(containers, workload.container if workload else None)
        or containers[0]
    )


def locate(pod: Json, trainer: Json, job: Json | None) -> tuple[Identity, ranks.Position]:
    metadata = pod["metadata"]
    workload = workload_of_pod(pod, job)
    facts = ranks.Facts(metadata.get("name", ""), _marks(pod, job), pods.literal_variables(trainer), job)
    position = (workload.position if workload else ranks.of_pod)(facts)
    own_name = metadata.get("generateName", "").rstrip("-") or facts.name
    run_name = facts.marks.get(names.RUN_NAME_ANNOTATION) or (
        facts.marks[workload.run_label] if workload else own_name
    )
    kind = workload.kind if workload else "Pod"
    return Identity(
        metadata["namespace"], run_name, position.rank, position.world_size, position.attempt, kind
    ), position
