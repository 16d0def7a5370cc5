"""A user of the node: a namespace, a bucket, and training jobs to run there."""

import json
from contextlib import AbstractContextManager
from pathlib import Path

from dev.environment import S3_CREDENTIALS
from dev.minio import Minio
from dev.node.release import Release
from dev.processes import CommandError, wait_for
from dev.tensorboard import TensorBoard, running_tensorboard
from runtelemetry.contract import names
from runtelemetry.contract.workload import run_id
from runtelemetry.injection.owners import as_owner

RESOURCE = "runs"
SECRET = "s3-keys"
TRAINER = "trainer"

_PRELUDE = Path(__file__).with_name("trainer.py").read_text()


class Team:
    """Use it inside `Node.network()`."""

    def __init__(self, release: Release, minio: Minio, namespace: str, bucket: str) -> None:
        self.cluster, self.image = release.cluster, release.image
        self.minio, self.namespace, self.bucket = minio, namespace, bucket
        self.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": S3_CREDENTIALS}
        )

    def resource(self, name: str = RESOURCE, storage: dict | None = None, **spec) -> dict:
        """A RunTelemetry for the team's bucket. `storage` and `spec` add fields or replace them."""
        ours = {"url": f"s3://{self.bucket}", "endpoint": self.minio.endpoint, "credentialsSecret": SECRET}
        return {
            "apiVersion": names.API_VERSION,
            "kind": "RunTelemetry",
            "metadata": {"name": name},
            "spec": {"storage": ours | (storage or {}), "flushInterval": "1s"} | spec,
        }

    def job(
        self,
        name: str,
        script: str = "",
        *,
        resource: str | None = RESOURCE,
        ranks: int | None = None,
        container: dict | None = None,
        pod: dict | None = None,
        **spec,
    ) -> dict:
        """A Job that runs Python `script` after trainer.py. With `ranks` it is indexed.

        `container`, `pod` and `spec` add fields to the trainer, the pod's spec and the Job's spec.
        """
        trainer = {"name": TRAINER, "image": self.image, "command": ["python", "-c", _PRELUDE + script]}
        pod_spec = {"restartPolicy": "Never", "containers": [trainer | (container or {})]} | (pod or {})
        indexed = {"completionMode": "Indexed", "completions": ranks, "parallelism": ranks} if ranks else {}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": {names.NAME_LABEL: resource} if resource else {}},
            "spec": {"backoffLimit": 0, "template": {"spec": pod_spec}} | indexed | spec,
        }

    def apply(self, *manifests: dict | str, check: bool = True):
        return self.cluster.apply(*manifests, namespace=self.namespace, check=check)

    def kubectl(self, *arguments: object, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def get(self, *arguments: object) -> dict:
        return self.cluster.get(f"--namespace={self.namespace}", *arguments)

    def status(self, resource: str = RESOURCE) -> dict:
        return self.get("runtelemetry", resource).get("status", {})

    def pods(self, job: str | None = None, rank: int | None = None) -> list[dict]:
        """Oldest first."""
        labels = {"batch.kubernetes.io/job-name": job, "batch.kubernetes.io/job-completion-index": rank}
        selector = ",".join(f"{key}={value}" for key, value in labels.items() if value is not None)
        pods = self.get("pods", f"--selector={selector}")["items"]
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def folder(self, job: str) -> str:
        """The folder of the Job's run, below the namespace's."""
        owner = as_owner(self.get("job", job))
        return f"{job}/{run_id(owner.created_at, owner.uid)}"

    def logs(self, pod: dict, container: str = TRAINER) -> str:
        return self.kubectl("logs", pod["metadata"]["name"], "--container", container).stdout

    def paused(self, job: str, name: str, rank: int | None = None) -> dict:
        """Wait until the job's newest pod has reached `pause(name)`, and return that pod."""

        def reached() -> dict | None:
            pod = self.pods(job, rank)[-1]
            return pod if f"paused at {name}" in self.logs(pod) else None

        return wait_for(reached, f"{job} to pause at {name}", ignoring=(IndexError, CommandError))

    def resume(self, job: str, name: str, rank: int | None = None) -> None:
        pod = self.paused(job, name, rank)["metadata"]["name"]
        # The trainer may exit, and take this command with it, as soon as the file is there.
        self.kubectl("exec", pod, "--container", TRAINER, "--", "touch", f"/dev/shm/{name}", check=False)

    def outcome(self, job: str) -> str:
        """Wait for the Job's end: "Complete" or "Failed"."""

        def ended() -> str | None:
            conditions = self.get("job", job)["status"].get("conditions", ())
            return next((each["type"] for each in conditions if each["type"] in ("Complete", "Failed")), None)

        return wait_for(ended, f"{job} to end", timeout=240)

    def tensorboard(self) -> AbstractContextManager[TensorBoard]:
        """A live TensorBoard on the namespace's folder, where runs are named JOB/RUN_ID/rank-N."""
        return running_tensorboard(f"s3://{self.bucket}/{self.namespace}", self.minio.environment)

    def describe(self) -> str:
        """What to read after a failure."""
        parts = [
            self.kubectl("get", "pods,jobs,runtelemetries,trainingruns,events", "--output=wide", check=False)
        ]
        for pod in self.pods()[:8]:
            options = ("--all-containers", "--prefix", "--tail=40", "--ignore-errors")
            parts.append(self.kubectl("logs", pod["metadata"]["name"], *options, check=False))
        return "".join(part.stdout + part.stderr for part in parts)

    def leave(self) -> None:
        """Free the node. The namespace itself goes in the background."""
        self.cluster.kubectl("delete", "namespace", self.namespace, "--wait=false", "--ignore-not-found")


def is_injected(pod: dict) -> bool:
    return any(each["name"] == names.AGENT_CONTAINER for each in pod["spec"].get("initContainers", ()))


def agent_ending(pod: dict) -> dict:
    """The terminated state of a finished pod's agent."""
    statuses = {each["name"]: each for each in pod["status"]["initContainerStatuses"]}
    return statuses[names.AGENT_CONTAINER]["state"]["terminated"]


def final_record(pod: dict) -> dict:
    """The delivery record in a finished pod's termination message."""
    return json.loads(agent_ending(pod)["message"])
