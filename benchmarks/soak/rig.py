"""The node with its destinations, and the means to start, watch and kill what runs there."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.soak import trainer
from benchmarks.soak.audit import Audit
from dev.minio import running_minio
from dev.node import ADDRESS, MINIO_PORT, Node
from dev.node.release import GOOGLE_PROJECT, LOGGING_ADDRESS, NAMESPACE, VERTEX_ADDRESS, Release
from dev.node.team import RESOURCE, SECRET, TRAINER, Team, is_injected
from dev.processes import wait_for
from runtelemetry.contract import names
from testkit.containers import Container, running
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.fakes.vertex import REGION, FakeVertex
from testkit.processes import LEAKY_SECRET_PATCH

_SOURCE = Path(trainer.__file__).read_text()
_ADMISSIONS_AT_ONCE = 10


class Store:
    """A second MinIO, since the node's own cannot be started again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._life = ExitStack()

    def start(self) -> None:
        self.minio = self._life.enter_context(running_minio(ADDRESS, MINIO_PORT + 1, self._folder))

    def kill(self) -> None:
        self._life.close()


class Rig:
    def __init__(
        self, node: Node, team: Team, store: Store, vertex: FakeVertex, cloud_logging: FakeCloudLogging
    ) -> None:
        self.node, self.team, self.store = node, team, store
        self.vertex, self.cloud_logging = vertex, cloud_logging
        self.admissions = Counter()
        every_sink = team.resource(
            vertex={"project": GOOGLE_PROJECT, "region": REGION},
            cloudLogging={"project": GOOGLE_PROJECT},
            console={"logInterval": 100},
        )
        team.apply(every_sink)
        team.kubectl("patch", "secret", SECRET, "--patch", LEAKY_SECRET_PATCH)

    def start(self, *jobs: str) -> None:
        command = {"command": ["python", "-c", _SOURCE]}
        strict = {"restartPolicy": "OnFailure"}  # One restart of any container then fails the Job.
        self.team.apply(*(self.team.job(job, container=command, pod=strict) for job in jobs))
        for job in jobs:
            wait_for(lambda job=job: self._has_delivered(job), f"{job} to deliver", timeout=300)

    def _has_delivered(self, job: str) -> bool:
        return bool(self.vertex.scalars(job))

    def end(self, job: str) -> None:
        (pod,) = self.team.pods(job)
        # The trainer may exit, and take this command with it, as soon as the file is there.
        touch = (pod["metadata"]["name"], "--container", TRAINER, "--", "touch", trainer.END)
        self.team.kubectl("exec", *touch, check=False)

    def audit(self, job: str) -> Audit:
        return Audit(self.team, self.vertex, self.cloud_logging, job)

    def agents(self, job: str) -> list[Container]:
        return running(self.node, self.team.pods(job), names.AGENT_CONTAINER)

    def relays(self, job: str) -> list[Container]:
        return running(self.node, self.team.pods(job), TRAINER)

    def servers(self, name: str) -> list[Container]:
        """Of "webhook" or "controller"."""
        return running(self.node, self.team.cluster.get("pods", f"--namespace={NAMESPACE}")["items"], name)

    def admit_pods(self) -> None:
        """Work for the webhook. With it or without it, no pod may be refused."""
        template = self.team.job("probe")["spec"]["template"]
        metadata = {"generateName": "probe-", "labels": {names.NAME_LABEL: RESOURCE}}
        pods = yaml.safe_dump_all(
            [{"apiVersion": "v1", "kind": "Pod", "metadata": metadata} | template] * _ADMISSIONS_AT_ONCE
        )
        options = ("--dry-run=server", "--validate=false", "--filename=-", "--output=yaml")
        created = self.team.kubectl("create", *options, stdin=pods, check=False).stdout
        outcomes = [
            "injected" if is_injected(pod) else "uninjected"
            for pod in yaml.load_all(created, yaml.CSafeLoader)
        ]
        self.admissions.update(outcomes, refused=_ADMISSIONS_AT_ONCE - len(outcomes))


@contextmanager
def running_rig(node: Node, release: Release) -> Iterator[Rig]:
    with (
        node.network(),
        TemporaryDirectory(dir=node.state) as folder,
        FakeVertex(VERTEX_ADDRESS) as vertex,
        FakeCloudLogging(LOGGING_ADDRESS) as cloud_logging,
        ExitStack() as stack,
    ):
        store = Store(Path(folder))
        store.start()
        stack.callback(store.kill)
        team = Team(release, store.minio, node.cluster.new_namespace(), store.minio.new_bucket())
        stack.callback(team.leave)
        yield Rig(node, team, store, vertex, cloud_logging)
