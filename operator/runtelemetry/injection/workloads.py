"""The workload kinds. A new kind is one entry in WORKLOADS, from which the chart's rules are generated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runtelemetry.contract import names
from runtelemetry.contract.settings import Identity
from runtelemetry.injection import pod_templates, pods, ranks
from runtelemetry.injection.owners import Owner
from runtelemetry.injection.pod_templates import Marks, Template, find
from runtelemetry.injection.pods import Json
from runtelemetry.injection.ranks import ARGO, JOBSET, KUBEFLOW, LWS, TRAINJOB_STEP

RAY_SUBMITTER = "ray-job-submitter"


def _never(*_: object) -> bool:
    return False


@dataclass(frozen=True)
class Workload:
    kind: str
    group: str
    plural: str
    run_label: str = ""  # The label that its pods have. Without one, being their owner is enough.
    position: Callable[[ranks.Facts], ranks.Position] = ranks.of_owned_pod
    template_paths: tuple[str, ...] = ()
    first_pod: Callable[[Template, Json], Marks] = lambda *_: {}  # The marks on a template's first pod.
    recognises: Callable[[Marks], bool] = lambda _: True  # For a pod whose owners are not known.
    container: str = ""  # What the kind calls its training container.
    adds_command: Callable[[Template, Json], bool] = _never  # Whether its controller supplies a missing one.
    is_training: bool = True  # Whether a policy with no podSelector covers all its pods.
    is_a_run: bool = True  # Otherwise it only holds workloads, each of which is one.
    caveat: str = ""  # What `explain` cannot know of it.

    def templates(self, body: Json) -> list[Template]:
        return [found for path in self.template_paths for found in find(body, path.split("."), Template({}))]

    def among(self, owners: Sequence[Owner]) -> Owner | None:
        return next((each for each in owners if (each.group, each.kind) == (self.group, self.kind)), None)


def _kubeflow(kind: str, recognises: Callable[[Marks], bool] = _never) -> Workload:
    framework = kind.lower().removesuffix("job")
    field = {"xgboost": "xgb"}.get(framework, framework)
    return Workload(
        kind,
        "kubeflow.org",
        f"{framework}jobs",
        KUBEFLOW + "job-name",
        ranks.of_kubeflow_job,
        (f"spec.{field}ReplicaSpecs.*.template",),
        pod_templates.of_kubeflow_job,
        recognises,
        container={"tf": "tensorflow"}.get(framework, framework),
    )


def _ray(kind: str, run_label: str, cluster: str) -> Workload:
    paths = (f"{cluster}.headGroupSpec.template", f"{cluster}.workerGroupSpecs.*.template")
    plural = f"{kind.lower()}s"
    first_pod, adds_command = pod_templates.of_ray, pod_templates.ray_adds_command
    return Workload(
        kind, "ray.io", plural, run_label, ranks.of_ray, paths, first_pod, adds_command=adds_command
    )


APP_WRAPPER = Workload("AppWrapper", "workload.codeflare.dev", "appwrappers")
_JOB_NAME = "batch.kubernetes.io/job-name"

# The first match wins, so a kind comes before the kinds that it is built from.
WORKLOADS = (
    Workload(
        "TrainJob",
        "trainer.kubeflow.org",
        "trainjobs",
        JOBSET + "jobset-name",
        ranks.of_jobset,
        first_pod=lambda *_: {TRAINJOB_STEP: "trainer", ranks.COMPLETION_INDEX: "0"},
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
        pod_templates.of_jobset,
    ),
    *map(_kubeflow, ("JAXJob", "TFJob", "XGBoostJob", "PaddleJob")),
    Workload(
        "MPIJob",
        "kubeflow.org",
        "mpijobs",
        KUBEFLOW + "job-name",
        ranks.of_mpi_job,
        ("spec.mpiReplicaSpecs.*.template",),
        pod_templates.of_mpi_job,
        lambda marks: marks.get(KUBEFLOW + "job-role") in ("launcher", "worker"),
        adds_command=pod_templates.mpi_adds_command,
    ),
    _kubeflow("PyTorchJob", recognises=lambda _: True),
    _ray("RayJob", "", "spec.rayClusterSpec"),  # Its submitter has no label of a cluster.
    _ray("RayCluster", "ray.io/cluster", "spec"),
    Workload(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io",
        "leaderworkersets",
        LWS + "name",
        ranks.of_leader_worker_set,
        ("spec.leaderWorkerTemplate.leaderTemplate", "spec.leaderWorkerTemplate.workerTemplate"),
        pod_templates.of_leader_worker_set,
    ),
    Workload(
        "Job",
        "batch.volcano.sh",
        "jobs",
        "volcano.sh/job-name",
        ranks.of_volcano,
        ("spec.tasks.*.template",),
        pod_templates.of_volcano,
        adds_command=lambda _, body: "ray" in body["spec"].get("plugins", ()),
    ),
    Workload("Workflow", "argoproj.io", "workflows", ARGO + "workflow", ranks.of_argo, container="main"),
    Workload("Job", "batch", "jobs", _JOB_NAME, ranks.of_job, ("spec.template",)),
    Workload(
        "HyperPodPyTorchJob",
        "sagemaker.amazonaws.com",
        "hyperpodpytorchjobs",
        template_paths=("spec.replicaSpecs.*.template",),
        first_pod=lambda *_: {ranks.POD_INDEX: "0"},
        caveat="its controller is not public, so the rank is a guess: the number that ends the pod's name",
    ),
    Workload(
        "StatefulSet",
        "apps",
        "statefulsets",
        template_paths=("spec.template",),
        first_pod=lambda *_: {ranks.POD_INDEX: "0"},
        is_training=False,
    ),
    *(
        Workload(kind, "apps", f"{kind.lower()}s", template_paths=("spec.template",), is_training=False)
        for kind in ("Deployment", "ReplicaSet", "DaemonSet")
    ),
    APP_WRAPPER,
    Workload(
        "CronJob",
        "batch",
        "cronjobs",
        _JOB_NAME,
        template_paths=("spec.jobTemplate.spec.template",),
        is_a_run=False,
    ),
    Workload(
        "CronWorkflow", "argoproj.io", "cronworkflows", ARGO + "workflow", container="main", is_a_run=False
    ),
)


def workload_of(body: Json) -> Workload | None:
    """The entry for a workload object."""
    group = body.get("apiVersion", "").partition("/")[0]
    return next((each for each in WORKLOADS if (each.group, each.kind) == (group, body.get("kind"))), None)


def _marks(pod: Json, owners: Sequence[Owner]) -> Marks:
    """A JobSet leaves some marks only on its Jobs."""
    job = owners[0].labels if owners and owners[0].kind == "Job" else {}
    return {**job, **pods.annotations_of(pod), **pods.labels_of(pod)}


def workload_of_pod(pod: Json, owners: Sequence[Owner]) -> Workload | None:
    labels, marks = pods.labels_of(pod), _marks(pod, owners)

    def matches(workload: Workload) -> bool:
        if not workload.run_label:
            return bool(workload.among(owners))
        return workload.run_label in labels and bool(workload.among(owners) or workload.recognises(marks))

    return next((each for each in WORKLOADS if each.is_a_run and matches(each)), None)


def submission(pod: Json, owners: Sequence[Owner]) -> Owner | None:
    """The object whose creation began the pod's run, and which outlives its retries.

    It is not simply the top owner, since a sweep or a schedule owns many runs.
    """
    workload = workload_of_pod(pod, owners)
    return APP_WRAPPER.among(owners) or (workload and workload.among(owners)) or next(iter(owners), None)


def is_helper(pod: Json) -> bool:
    """Whether a workload's controller made this pod for a chore of its own."""
    labels = pods.labels_of(pod)
    return not pods.wants_accelerator(pod) and (
        labels.get(JOBSET + "replicatedjob-name") in ("dataset-initializer", "model-initializer")
        or labels.get("ray.io/node-type") == "redis-cleanup"
        or ARGO + "component" in labels
    )


def trainers(pod: Json, owners: Sequence[Owner]) -> list[Json]:
    """The containers that train. The first stands for the pod in status."""
    containers: list[Json] = pod["spec"]["containers"]
    workload = workload_of_pod(pod, owners)
    candidates = list(filter(pods.asks_for_accelerator, containers))
    choices = (
        pods.annotations_of(pod).get("kubectl.kubernetes.io/default-container"),
        workload.container if workload else None,
    )
    first = next(filter(None, (pods.named(candidates or containers, name) for name in choices)), None)
    first = first or (candidates or containers)[0]
    # A RayJob's driver prints through its submitter.
    others = (each for each in containers if each in candidates or each["name"] == RAY_SUBMITTER)
    return [first, *(each for each in others if each is not first)]


def locate(
    pod: Json, trainer: Json, owners: Sequence[Owner], job: Json | None
) -> tuple[Identity, ranks.Position]:
    """The identity has no run id yet."""
    metadata, marks = pod["metadata"], _marks(pod, owners)
    workload = workload_of_pod(pod, owners)
    kinds = frozenset(owner.kind for owner in owners)
    facts = ranks.Facts(metadata.get("name", ""), marks, pods.literal_variables(trainer), job, kinds)
    position = (workload.position if workload else ranks.of_owned_pod if owners else ranks.of_pod)(facts)
    owner = workload.among(owners) if workload else next(iter(owners), None)
    own_name = metadata.get("generateName", "").rstrip("-") or facts.name
    name = owner.name if owner else marks[workload.run_label] if workload else own_name
    kind = workload.kind if workload else owner.kind if owner else "Pod"
    place = position.rank, position.world_size, position.attempt
    return Identity(metadata["namespace"], chosen_name(pod, owners) or name, *place, kind), position


def chosen_name(pod: Json, owners: Sequence[Owner]) -> str:
    """The run's name, if a user gave it one. Such a run continues when it is submitted again."""
    given = (pods.annotations_of(pod).get(names.RUN_NAME_ANNOTATION), *(owner.run_name for owner in owners))
    return next(filter(None, given), "")
