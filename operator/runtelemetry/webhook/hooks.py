"""The four hooks. Each reads what it needs and hands it to pure code."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from runtelemetry.api.base import InvalidResourceError
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.backoff import Backoff
from runtelemetry.contract.admission import Notice
from runtelemetry.injection import guards, pods, preview
from runtelemetry.injection.decision import Decision, asked_for, decide
from runtelemetry.injection.inject import Surroundings, admit
from runtelemetry.injection.owners import Owner, as_owner
from runtelemetry.injection.sidecar import Installation
from runtelemetry.injection.workloads import workload_of
from runtelemetry.kube import Json
from runtelemetry.policy import scope
from runtelemetry.policy.review import review_policy, review_resource
from runtelemetry.webhook.reads import Cluster
from runtelemetry.webhook.review import Answer, Request

# A Job that stands before its RunTelemetry in one file has its first pod a moment before the resource exists.
_AWAITING_RESOURCE = Backoff(first=0.15, longest=0.6, jitter=0)
_TRIES_FOR_RESOURCE = 3


@dataclass(frozen=True)
class Hooks:
    cluster: Cluster
    installation: Callable[[], Installation]

    async def mutate_pod(self, request: Request) -> Answer:
        pod = request.object
        pod["metadata"].setdefault("namespace", request.namespace)
        owners = await self.cluster.owners(pod, request.namespace)
        surroundings: Surroundings | None
        if asked_for(pod, owners):  # A labelled pod nearly always gets an agent, so all is read at once.
            decision, surroundings = await asyncio.gather(
                self._decide(pod, owners), self._surroundings(pod, request)
            )
        else:
            decision = await self._decide(pod, owners)
            surroundings = await self._surroundings(pod, request) if decision.wants_agent else None
        outcome = admit(pod, decision, surroundings)
        label = "injected" if outcome.settings else "warned" if outcome.notices else "skipped"
        return Answer(outcome.notices, outcome.refusals, outcome.pod, label)

    async def validate_workload(self, request: Request) -> Answer:
        """A pod's own warnings go to the controller that creates it, where no person sees them."""
        body, readable_kinds = request.object, self.installation().owner_kinds
        notices = preview.label_notices(body, readable_kinds)
        title = f"{body['kind']} {as_owner(body).name}"  # kubectl prints equal warnings only once.
        if request.old_object and not notices and workload_of(body):
            notices.append(
                Notice("Relabelled", "pods that exist stay as they are; the label holds for new ones")
            )
        with suppress(*preview.MALFORMED):  # Saying what is wrong with it is up to its own controller.
            for first in preview.first_pods(body, request.namespace, (), readable_kinds):
                view, surroundings = await asyncio.gather(
                    self.cluster.view(first.pod, first.owners), self._surroundings(first.pod, request)
                )
                _, outcome = preview.judge(first, view, surroundings)
                # Other webhooks may still change the real pod, so this one's refusals are only told.
                notices += outcome.notices
                notices += (
                    Notice(each.reason, f"{title}: its pods will be refused: {each.message}")
                    for each in outcome.refusals
                )
        return Answer(
            notices, outcome="warned" if any(each.concerns_tenant for each in notices) else "allowed"
        )

    async def validate_pod(self, request: Request) -> Answer:
        if (old := request.old_object) is None:
            return Answer(refusals=guards.check_creation(request.object))
        view = await self.cluster.view(old, await self.cluster.owners(old, request.namespace))
        return Answer(refusals=guards.check_edit(old, request.object, view))

    async def validate_resource(self, request: Request) -> Answer:
        body = request.object
        if request.old_object and request.old_object.get("spec") == body.get("spec"):
            return Answer()  # A newer policy must not keep a finalizer from being removed.
        try:
            if body["kind"] == "ClusterTelemetryPolicy":
                policy = ClusterTelemetryPolicy.parse(body)
                return Answer(*review_policy(policy, await self.cluster.all_policies()))
            resource = RunTelemetry.parse(body)
        except InvalidResourceError as error:
            return Answer(refusals=[Notice("Invalid", str(error))])
        policies, namespace = await self.cluster.policies(request.namespace)
        policies = scope.for_namespace(policies, pods.labels_of(namespace))
        return Answer(*review_resource(resource, request.namespace, policies))

    async def _decide(self, pod: Json, owners: Sequence[Owner]) -> Decision:
        view = await self.cluster.view(pod, owners)
        may_be_early = owners and asked_for(pod, owners) and not pods.admission_of(pod)
        for tries in range(_TRIES_FOR_RESOURCE if may_be_early else 0):
            if view.resources:
                break
            await asyncio.sleep(_AWAITING_RESOURCE.pause(tries + 1))
            view = await self.cluster.view(pod, owners)
        return decide(pod, view)

    async def _surroundings(self, pod: Json, request: Request) -> Surroundings:
        namespace = pod["metadata"]["namespace"]
        constraints, job, pause = await asyncio.gather(
            self.cluster.constraints(namespace),
            self.cluster.job(pod),
            self.cluster.pause(namespace),
        )
        itself = Owner("v1", "Pod", "", request.uid, time.time())
        return Surroundings(self.installation(), constraints, job, pause, itself)
