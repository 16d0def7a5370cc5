"""The workload kinds. A new kind is one entry in WORKLOADS; the chart's admission rules are generated from it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from runtelemetry.contract import names
from runtelemetry.contract.settings import Identity
from runtelemetry.injection import pods, ranks
from runtelemetry.injection.pods import Json
from runtelemetry.injection.ranks import ARGO, JOBSET, KUBEFLOW, LWS, TRAINJOB_STEP

Marks = Mapping[str, str]


def _at(*paths: str) -> Callable[[Json], Iterator[Json]]:
    """Finds pod templates by dotted paths, in which `*` is every item of a list or mapping."""

    def walk(node: Json | list[Json] | None, steps: list[str]) -> Iterator[Json]:
        if isinstance(node, dict) and not steps:
            yield node
        elif node and steps[0] == "*":
            for child in node.values() if isinstance(node, dict) else node:
                yield from walk(child, steps[1:])
        elif isinstance(node, dict):
            yield from walk(node.get(steps[0]), steps[1:])

    return lambda body: (template for path in paths for template in walk(body, path.split(".")))


def _argo_pod_metadata(workflow: Json) -> list[Json]:
    return [workflow["spec"].setdefault("podMetadata", {})]


def _trainjob_jobset_metadata(trainjob: Json) -> list[Json]:
    """A TrainJob's pods are described in its runtime, so the label goes by way of the JobSet that it makes."""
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
    place: Callable[[ranks.Facts], ranks.Place]
    templates: Callable[[Json], Iterator[Json]] = _at()
    other_metadata: Callable[[Json], list[Json]] = lambda _: []  # where else labels for its pods are declared
    recognises: Callable[[Marks], bool] = lambda _: True  # for kinds that share a run_label
    container: str = ""  # what the kind calls its training container
    stamps_run_name: bool = False  # its pods do not otherwise carry its name
    can_relabel: bool = False  # a change to its templates neither fails nor restarts pods


# The first match wins, so a kind comes before the kinds that it is built from.
WORKLOADS = (
    Workload(
        "TrainJob",
        "trainer.kubeflow.org",
        "trainjobs",
        JOBSET + "jobset-name",
        ranks.of_jobset,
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
        _at("spec.replicatedJobs.*.template.spec.template"),
    ),
    Workload(
        "MPIJob",
        "kubeflow.org",
        "mpijobs",
        KUBEFLOW + "job-name",
        ranks.of_mpi_job,
        _at("spec.mpiReplicaSpecs.*.template"),
        recognises=lambda marks: marks.get(KUBEFLOW + "job-role") in ("launcher", "worker"),
    ),
    Workload(
        "PyTorchJob",
        "kubeflow.org",
        "pytorchjobs",
        KUBEFLOW + "job-name",
        ranks.of_pytorch_job,
        _at("spec.pytorchReplicaSpecs.*.template"),
        container="pytorch",
    ),
    Workload(
        "RayJob",
        "ray.io",
        "rayjobs",
        "ray.io/cluster",
        ranks.of_ray,
        _at("spec.rayClusterSpec.headGroupSpec.template", "spec.rayClusterSpec.workerGroupSpecs.*.template"),
        stamps_run_name=True,
    ),
    Workload(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io",
        "leaderworkersets",
        LWS + "name",
        ranks.of_leader_worker_set,
        _at("spec.leaderWorkerTemplate.leaderTemplate", "spec.leaderWorkerTemplate.workerTemplate"),
    ),
    Workload(
        "Job",
        "batch.volcano.sh",
        "jobs",
        "volcano.sh/job-name",
        ranks.of_volcano,
        _at("spec.tasks.*.template"),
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
    Workload("Job", "batch", "jobs", "batch.kubernetes.io/job-name", ranks.of_job, _at("spec.template")),
    Workload(  # each Job that it starts is a run
        "CronJob",
        "batch",
        "cronjobs",
        "batch.kubernetes.io/job-name",
        ranks.of_job,
        _at("spec.jobTemplate.spec.template"),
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
        or pods.named(containers, workload and workload.container)
        or containers[0]
    )


def locate(pod: Json, trainer: Json, job: Json | None) -> tuple[Identity, ranks.Place]:
    metadata = pod["metadata"]
    workload = workload_of_pod(pod, job)
    facts = ranks.Facts(metadata.get("name", ""), _marks(pod, job), pods.literal_variables(trainer), job)
    place = (workload.place if workload else ranks.of_pod)(facts)
    own_name = metadata.get("generateName", "").rstrip("-") or facts.name
    run_name = facts.marks.get(names.RUN_NAME_ANNOTATION) or (
        facts.marks[workload.run_label] if workload else own_name
    )
    kind = workload.kind if workload else "Pod"
    return Identity(metadata["namespace"], run_name, place.rank, place.world_size, place.attempt, kind), place
