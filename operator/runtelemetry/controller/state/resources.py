"""A RunTelemetry or a policy, with everything that its status is made from."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError

from runtelemetry import kube
from runtelemetry.api.base import InvalidResourceError
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry, Telemetry
from runtelemetry.api.status import PolicyStatus, RunKey, RunTelemetryStatus, Status, Violation
from runtelemetry.contract.admission import Notice
from runtelemetry.controller.runs.kubelet import Body
from runtelemetry.controller.runs.pods import Pod
from runtelemetry.controller.runs.run import Run
from runtelemetry.vertex.provisioning import Outcome, Progress


class Key(NamedTuple):
    namespace: str  # empty for a policy
    name: str

    @property
    def is_policy(self) -> bool:
        return not self.namespace

    @property
    def kind(self) -> str:
        return "ClusterTelemetryPolicy" if self.is_policy else "RunTelemetry"

    @property
    def path(self) -> str:
        return f"{kube.POLICIES_PATH if self.is_policy else kube.resources_path(self.namespace)}/{self.name}"


def key_of(body: Body) -> Key:
    return Key(body["metadata"].get("namespace", ""), body["metadata"]["name"])


class Review(NamedTuple):
    """A resource's spec under today's policies."""

    spec: Telemetry
    notices: Sequence[Notice]
    refusals: Sequence[Notice]


@dataclass
class Findings:
    """What admission did to a resource's pods, or failed to do."""

    affected: int = 0
    uninjected: list[str] = field(default_factory=list)
    notices: Counter[Notice] = field(default_factory=Counter)
    examples: dict[Notice, str] = field(default_factory=dict)
    violations: list[Violation] = field(default_factory=list)

    def add(self, pod: str, notices: list[Notice], uninjected: bool) -> None:
        self.affected += 1
        self.uninjected += [pod] * uninjected
        self.note(pod, notices)

    def note(self, pod: str, notices: list[Notice]) -> None:
        self.notices.update(notices)
        for notice in notices:
            self.examples[notice] = min(pod, self.examples.get(notice, pod))


@dataclass
class Stored:
    """The object in the API server."""

    uid: str
    generation: int = -1
    parsed: RunTelemetry | ClusterTelemetryPolicy | None = None
    problem: str = ""  # why it did not parse
    finalizers: tuple[str, ...] = ()
    deleting: bool = False
    status: Body | None = None


class Tracked:
    """A RunTelemetry or a policy. It is tracked once a pod names it, which may be before it exists."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.stored: Stored | None = None
        self.pods: dict[str, Pod] = {}
        self.runs: dict[RunKey, Run] = {}
        self.unlabelled = Findings()  # About pods without our label, which the watch does not show.
        self.review: Review | None = None
        self.vertex: Outcome | None = None
        self.progress = Progress()
        self.reported = Status()  # the last status that was written
        self.reported_at = -math.inf
        self.is_urgent = True
        self.writing = asyncio.Lock()

    def __str__(self) -> str:
        return self.key.path

    def store(self, body: Body) -> bool:
        """Take in the object. Returns whether its spec is new."""
        metadata = body["metadata"]
        if self.stored is None or self.stored.uid != metadata["uid"]:
            self.stored = Stored(metadata["uid"])
            self._resume(body.get("status", {}))
        stored = self.stored
        stored.status = body.get("status")
        stored.finalizers = tuple(metadata.get("finalizers", ()))
        stored.deleting = "deletionTimestamp" in metadata
        if metadata["generation"] <= stored.generation:
            return False
        stored.generation = metadata["generation"]
        try:
            kind = ClusterTelemetryPolicy if self.key.is_policy else RunTelemetry
            stored.parsed, stored.problem = kind.parse(body), ""
        except InvalidResourceError as error:
            stored.parsed, stored.problem = None, str(error)
        self.is_urgent = True
        return True

    def _resume(self, status: Body) -> None:
        self.reported, self.vertex, self.progress = Status(), None, Progress()
        with suppress(ValidationError):  # Someone else edited the status, and our next write replaces it.
            self.reported = (PolicyStatus if self.key.is_policy else RunTelemetryStatus).model_validate(
                status
            )
        if isinstance(self.reported, RunTelemetryStatus) and (vertex := self.reported.vertex):
            self.progress = Progress(vertex.tensorboard, vertex.operation, vertex.requested_at)

    def owns(self, pod: Pod) -> bool:
        """A policy reports the runs only of pods that have no RunTelemetry to do so."""
        return not (self.key.is_policy and pod.resource)

    def concerns(self, resource: str, notices: Iterable[Notice]) -> list[Notice]:
        """Of the notices about a pod, whose RunTelemetry is `resource`, those that belong in this status."""
        if not self.key.is_policy:
            return [each for each in notices if each.concerns_tenant]
        return [each for each in notices if each.policy == self.key.name or not (each.policy or resource)]

    def forget_unlisted_runs(self) -> None:
        listed = {run.key for run in self.reported.runs} if self.stored else set()
        self.runs = {key: run for key, run in self.runs.items() if run.pods or key in listed}
