"""Looks for what the watch of our pods cannot show: pods that the webhook missed or only audited, workloads
whose pods are refused or do not exist yet, and running pods that a newer limit does not reach."""

import asyncio
import logging
from collections import defaultdict
from dataclasses import replace

from runtelemetry.api.base import Resource
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract import names
from runtelemetry.contract.admission import Notice
from runtelemetry.controller.retry import persistently
from runtelemetry.controller.runs.kubelet import Body, has_ended, seconds
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.state.resources import Findings, Key
from runtelemetry.controller.watching.listings import PODS_PATH
from runtelemetry.controller.watching.violations import Violations
from runtelemetry.injection.decision import Decision, View, decide
from runtelemetry.kube import Api
from runtelemetry.lineage import Lineage
from runtelemetry.policy.limits import limits_console

log = logging.getLogger(__name__)

# The pause grows with the cluster, so the load on the API server does not.
_OBJECTS_PER_SECOND = 50
_SHORTEST_PAUSE_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 600
_OWNERS_FRESH_SECONDS = 900
_MOST_NAMESPACES = 20  # For more than this, one listing of the whole cluster is cheaper.

Found = defaultdict[Key, Findings]


async def look_forever(api: Api, cluster: Cluster, own_namespace: str) -> None:
    survey = Survey(api, cluster, own_namespace)
    while True:
        listed = await persistently("look for uninjected pods", survey.look)
        await asyncio.sleep(
            min(max(listed / _OBJECTS_PER_SECOND, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        )


class Survey:
    def __init__(self, api: Api, cluster: Cluster, own_namespace: str) -> None:
        self._api, self._cluster = api, cluster
        self._unseen = ("kube-system", own_namespace)
        self._lineage = Lineage(api, _OWNERS_FRESH_SECONDS)
        self._violations = Violations(api)
        self._resources: dict[str, list[RunTelemetry]] = {}
        self._missed: set[str] = set()  # The pods that the last look counted.

    async def look(self) -> int:
        """Returns how many objects were listed."""
        cluster = self._cluster
        self._resources = {}
        for resource in cluster.resources():
            self._resources.setdefault(resource.metadata.namespace, []).append(resource)
        found: Found = defaultdict(Findings)
        listed = await self._look_at_pods(found)
        listed += await self._violations.look(cluster.policies, self._view, cluster.moment().now)
        self._missed = {pod for each in found.values() for pod in each.uninjected}
        for policy in cluster.policies:
            found[Key("", policy.name)].violations = self._violations.of(policy)
        _note_unreached(cluster, found)
        for key, tracked in cluster.tracked.items():
            if tracked.unlabelled != found[key]:
                tracked.unlabelled, tracked.is_urgent = found[key], True
        return listed

    def _view(self, namespace: str) -> View | None:
        cluster = self._cluster
        view = View(
            self._resources.get(namespace, ()),
            cluster.policies,
            cluster.namespace_labels.get(namespace, {}),
            namespace_labelled_at=cluster.namespace_labelled_at.get(namespace, {}),
        )
        is_covered = view.resources or cluster.policies_in(namespace)
        return view if is_covered and namespace not in self._unseen else None

    async def _look_at_pods(self, found: Found) -> int:
        paths = [f"/api/v1/namespaces/{namespace}/pods" for namespace in self._resources]
        listed = 0
        for path in [PODS_PATH] if self._cluster.policies or len(paths) > _MOST_NAMESPACES else paths:
            async for body in self._api.items(path, labelSelector=f"!{names.NAME_LABEL}"):
                listed += 1
                namespace = body["metadata"]["namespace"]
                if view := self._view(namespace):
                    owners = await self._lineage.owners_of(body, namespace)
                    try:
                        _note(decide(body, replace(view, owners=owners)), body, found, self._missed)
                    except Exception:  # One odd pod must not hide the others.
                        log.exception("could not check the pod %s/%s", namespace, body["metadata"]["name"])
                    await asyncio.sleep(0)
        return listed


def _note(decision: Decision, body: Body, found: Found, missed_before: set[str]) -> None:
    metadata, missed = body["metadata"], decision.wants_agent or bool(decision.refusals)
    pod = f"{metadata['namespace']}/{metadata['name']}"

    def counts_for(one: Resource) -> bool:
        """A pod that had its whole life before a spec applied has missed nothing."""
        is_newer = seconds(metadata["creationTimestamp"]) >= one.metadata.spec_changed_at
        return is_newer or not has_ended(body) or pod in missed_before

    if decision.resource and counts_for(decision.resource):
        found[Key(metadata["namespace"], decision.resource.name)].add(pod, [], missed)
    for policy in filter(counts_for, decision.policies):
        # Nothing was done to this pod, so only what Audit has to say about it is true.
        audit = [each for each in decision.notices if each.policy == policy.name and not policy.applies]
        if audit or (missed and policy.applies):
            found[Key("", policy.name)].add(pod, audit, missed and policy.applies)


def _note_unreached(cluster: Cluster, found: Found) -> None:
    """A running pod takes up a tighter limit on its console only if it has a relay."""
    if not any(policy.applies and limits_console(policy) for policy in cluster.policies):
        return
    for pod in cluster.pods.values():
        if pod.settings and pod.ended_at is None and not (pod.admission and pod.admission.console == "Relay"):
            for policy in cluster.policies_for(pod):
                if policy.applies and limits_console(policy):
                    message = (
                        f"the console limits of policy {policy.name} do not reach pods that have no relay;"
                        " create those pods again, with a `command`"
                    )
                    for key in (Key("", policy.name), Key(pod.namespace, pod.resource)):
                        found[key].note(pod.full_name, [Notice("LimitNotInEffect", message, policy.name)])
