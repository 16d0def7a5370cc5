"""The four hooks. Each reads what it needs and hands it to pure code."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from runtelemetry.api.base import InvalidResourceError
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.backoff import Backoff
from runtelemetry.contract.admission import Notice
from runtelemetry.contract.names import NAME_LABEL
from runtelemetry.injection import amounts, guards, parts, pods, preview
from runtelemetry.injection.decision import Decision, decide
from runtelemetry.injection.inject import Surroundings, admit
from runtelemetry.injection.parents import label_templates
from runtelemetry.injection.sidecar import Installation
from runtelemetry.injection.workloads import workload_of
from runtelemetry.kube import Json
from runtelemetry.policy import scope
from runtelemetry.policy.merge import as_refusal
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
        if parts.named_resource(pod):  # A labelled pod nearly always gets an agent, so all is read at once.
            decision, surroundings = await asyncio.gather(self._decide(pod), self._surroundings(pod))
            outcome = admit(pod, decision, surroundings)
        else:
            decision = await self._decide(pod)
            outcome = admit(pod, decision, await self._surroundings(pod) if decision.wants_agent else None)
        label = "injected" if outcome.settings else "warned" if outcome.notices else "skipped"
        return Answer(outcome.notices, outcome.refusals, outcome.pod, label)

    async def mutate_workload(self, request: Request) -> Answer:
        workload = workload_of(request.object)
        if workload is None:
            return Answer()
        result, notices = label_templates(workload, request.object, request.old_object)
        if request.old_object is None:
            notices += await self._foresee(result, request.namespace)
        return Answer(notices, result=result)

    async def validate_pod(self, request: Request) -> Answer:
        if request.old_object is None:
            return Answer(refusals=guards.check_creation(request.object))
        view = await self.cluster.view(request.namespace, parts.named_resource(request.old_object))
        return Answer(refusals=guards.check_edit(request.old_object, request.object, view))

    async def validate_resource(self, request: Request) -> Answer:
        body = request.object
        if request.old_object and request.old_object.get("spec") == body.get("spec"):
            return Answer()  # A newer policy must not keep a finalizer from being removed.
        try:
            if body["kind"] == "ClusterTelemetryPolicy":
                return Answer(*review_policy(ClusterTelemetryPolicy.parse(body)))
            resource = RunTelemetry.parse(body)
        except InvalidResourceError as error:
            return Answer(refusals=[Notice("Invalid", str(error))])
        policies = scope.for_namespace(*await self.cluster.policies(request.namespace))
        return Answer(*review_resource(resource, request.namespace, policies))

    async def _decide(self, pod: Json) -> Decision:
        namespace, name = pod["metadata"]["namespace"], parts.named_resource(pod)
        view = await self.cluster.view(namespace, name)
        is_first_pass_of_owned_pod = pod["metadata"].get("ownerReferences") and not pods.admission_of(pod)
        for tries in range(_TRIES_FOR_RESOURCE if name and is_first_pass_of_owned_pod else 0):
            if view.resources:
                break
            await asyncio.sleep(_AWAITING_RESOURCE.pause(tries + 1))
            view = await self.cluster.view(namespace, name)
        return decide(pod, view)

    async def _surroundings(self, pod: Json) -> Surroundings:
        namespace = pod["metadata"]["namespace"]
        constraints, job, pause = await asyncio.gather(
            self.cluster.constraints(namespace),
            self.cluster.job(namespace, pods.owner_job(pod)),
            self.cluster.pause(namespace),
        )
        return Surroundings(self.installation(), constraints, job, pause)

    async def _foresee(self, body: Json, namespace: str) -> list[Notice]:
        """A pod's own warnings go to the controller that creates it, where no person sees them."""
        notices: list[Notice] = []
        for first in preview.first_pods(body, namespace):
            view = await self.cluster.view(namespace, pods.labels_of(first.pod).get(NAME_LABEL))
            surroundings = replace(await self._surroundings(first.pod), job=first.job)
            pod = amounts.with_defaults(first.pod, surroundings.constraints)
            outcome = admit(pod, decide(pod, view), surroundings)
            notices += [*outcome.notices, *map(as_refusal, outcome.refusals)]
        return notices
