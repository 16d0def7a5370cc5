"""Where a pod stands in its run, from the marks that each kind's controller leaves on it."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from runtelemetry.injection.pods import Json

JOBSET = "jobset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"
LWS = "leaderworkerset.sigs.k8s.io/"
ARGO = "workflows.argoproj.io/"
TRAINJOB_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"

POD_INDEX = "apps.kubernetes.io/pod-index"
BY_POD_NAME = ""  # the rank of a pod that nothing but its name tells apart
_LONGEST_RANK = 40


@dataclass(frozen=True)
class Facts:
    name: str  # empty until the API server has generated one
    marks: Mapping[str, str]  # labels and annotations
    variables: Mapping[str, str]  # the trainer's literal environment
    job: Json | None  # the Job that owns the pod
    owner_kinds: frozenset[str] = frozenset()

    def number(self, key: str, default: int = 0) -> int:
        """Of a range, such as an elastic job's 1:4, the upper end."""
        text = (self.marks.get(key) or self.variables.get(key, "")).rpartition(":")[2]
        return int(text) if re.fullmatch("[0-9]{1,9}", text) else default

    @property
    def job_size(self) -> int:
        """How many pods the owning Job is meant to run, or 0 if that is unknown."""
        return (
            (self.job["spec"].get("completions") or self.job["spec"].get("parallelism") or 1)
            if self.job
            else 0
        )


@dataclass(frozen=True)
class Position:
    rank: int | str
    world_size: int = 1
    attempt: int = 0
    run_has_rank_zero: bool = True


def of_pod(pod: Facts) -> Position:
    world_size = pod.number("NNODES", pod.number("WORLD_SIZE", 1))
    for key in (POD_INDEX, "NODE_RANK", "RANK"):
        if (rank := pod.number(key, -1)) >= 0 and pod.name:
            return Position(rank, world_size)
    return Position(0) if pod.name else Position(BY_POD_NAME, run_has_rank_zero=False)


def of_owned_pod(pod: Facts) -> Position:
    """A controller that names its pods itself ends each name with the pod's number."""
    world_size = pod.number("PET_NNODES", pod.number("NNODES", pod.number("WORLD_SIZE", 1)))
    ordinal = re.search("-(0|[1-9][0-9]{0,3})$", pod.name)
    keys = (POD_INDEX, "NODE_RANK", "RANK") if pod.name else (POD_INDEX,)
    numbers = (*(pod.number(key, -1) for key in keys), int(ordinal[1]) if ordinal else -1)
    rank = next((each for each in numbers if each >= 0), BY_POD_NAME)
    return Position(rank, world_size, run_has_rank_zero=rank != BY_POD_NAME)


def of_job(pod: Facts) -> Position:
    status = (pod.job or {}).get("status", {})
    failures = status.get("failed", 0) + len(status.get("uncountedTerminatedPods", {}).get("failed", ()))
    attempt = pod.number("batch.kubernetes.io/job-index-failure-count", failures)
    if COMPLETION_INDEX in pod.marks or pod.job_size == 1:
        return Position(pod.number(COMPLETION_INDEX), pod.job_size or 1, attempt)
    return Position(BY_POD_NAME, pod.job_size or 1, attempt, run_has_rank_zero=False)


def of_jobset(pod: Facts) -> Position:
    """Pods are numbered across a replicated job's Jobs. Only one replicated job can have the bare numbers."""
    in_job = of_job(pod)
    group, job_index = pod.marks.get(JOBSET + "replicatedjob-name", ""), pod.number(JOBSET + "job-index")
    attempt = (
        pod.number(JOBSET + "restart-attempt") + pod.number(JOBSET + "job-restart-attempt") + in_job.attempt
    )
    world_size = pod.number(JOBSET + "replicatedjob-replicas", 1) * in_job.world_size
    if isinstance(in_job.rank, str):
        return Position(BY_POD_NAME, world_size, attempt, run_has_rank_zero=False)
    if job_index and not pod.job_size:
        return Position(f"{group}-{job_index}-{in_job.rank}", world_size, attempt)
    index = job_index * pod.job_size + in_job.rank
    is_first_group = pod.number(JOBSET + "job-global-index", job_index) == job_index
    # A TrainJob says which group trains: the nodes, or under MPI the launcher.
    is_trainer = pod.marks.get(TRAINJOB_STEP) == "trainer"
    leads = (
        is_trainer if "TrainJob" in pod.owner_kinds else is_first_group or (is_trainer and group == "node")
    )
    return Position(index if leads else f"{group}-{index}", world_size, attempt)


def of_kubeflow_job(pod: Facts) -> Position:
    role, index = pod.marks.get(KUBEFLOW + "replica-type", "").lower(), pod.number(KUBEFLOW + "replica-index")
    cluster = pod.variables.get("TF_CONFIG", "").partition('"task"')[0]
    sizes = (pod.number(key) for key in ("PET_NNODES", "WORLD_SIZE", "NUM_PROCESSES"))
    world_size = next(
        filter(None, sizes), len(re.findall(r"-(?:chief|master|worker)-[0-9]+[.:]", cluster)) or 1
    )
    if role == "worker":
        # The leader and the first worker both have index 0. RANK is set only in a job that has a master.
        has_leader = "RANK" in {**pod.variables, **pod.marks} or re.search('"(chief|master)"', cluster)
        return Position(index + bool(has_leader), world_size)
    return Position(0 if role in ("master", "chief") else f"{role}-{index}", world_size)


def of_mpi_job(pod: Facts) -> Position:
    # A launcher has an index only when it also works, and the workers' indexes then start at 1.
    # In version 1 it is called the master, and never works.
    has_index = KUBEFLOW + "replica-index" in pod.marks and pod.marks.get(KUBEFLOW + "job-role") != "master"
    return Position(
        pod.number(KUBEFLOW + "replica-index") if has_index else "launcher", attempt=of_job(pod).attempt
    )


def of_ray(pod: Facts) -> Position:
    if "ray.io/node-type" not in pod.marks:
        return Position("driver", attempt=of_job(pod).attempt)
    if pod.marks.get("ray.io/node-type") == "head":
        return Position(0)
    if "ray.io/worker-group-replica-index" not in pod.marks:
        return Position(BY_POD_NAME)
    keys = ("ray.io/group", "ray.io/worker-group-replica-index", "ray.io/replica-host-index")
    return Position("-".join(pod.marks[key] for key in keys if key in pod.marks))


def of_leader_worker_set(pod: Facts) -> Position:
    # The index labels come from another webhook, which may run after ours. The name is SET-GROUP[-WORKER].
    ordinals = re.findall("-([0-9]{1,9})", pod.name.removeprefix(pod.marks[LWS + "name"]))
    group, worker = (int(ordinal) for ordinal in [*ordinals, "0", "0"][:2])
    size = pod.number(LWS + "size", 1)
    return Position(
        pod.number(LWS + "group-index", group) * size + pod.number(LWS + "worker-index", worker), size
    )


def of_volcano(pod: Facts) -> Position:
    task, index = pod.marks.get("volcano.sh/task-spec", ""), pod.number("volcano.sh/task-index")
    attempt = pod.number("volcano.sh/job-retry-count")
    if (rank := pod.number("RANK", -1)) >= 0:  # Its pytorch plugin has numbered the pods.
        return Position(rank, pod.number("WORLD_SIZE", 1), attempt)
    return Position(f"{task}-{index}", pod.number("WORLD_SIZE", 1), attempt, run_has_rank_zero=False)


def of_argo(pod: Facts) -> Position:
    """A node's name is the workflow's, then its path such as `[0].train`, then `(N)` for a retry."""
    path = pod.marks.get(ARGO + "node-name", "").removeprefix(pod.marks[ARGO + "workflow"])
    retries = [int(retry) for retry in re.findall(r"\(([0-9]{1,9})\)", path)]
    path = re.sub(r"\([0-9]+\)", "", path)
    if not path:
        return Position(0, attempt=sum(retries))
    rank = re.sub(r"[^A-Za-z0-9_-]+", ".", path).strip(".")
    if len(rank) > _LONGEST_RANK:
        rank = f"{rank[:_LONGEST_RANK]}-{zlib.crc32(path.encode()):08x}"
    return Position(rank, attempt=sum(retries), run_has_rank_zero=False)
