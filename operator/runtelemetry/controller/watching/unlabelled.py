"""Looks through the pods that lack our label: those that the webhook missed, and those only audited."""

import asyncio
import logging
from collections import defaultdict

from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract import names
from runtelemetry.controller.retry import persistently
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.state.resources import Findings, Key
from runtelemetry.controller.watching.listings import PODS_PATH
from runtelemetry.injection.decision import Decision, View, decide
from runtelemetry.kube import Api

log = logging.getLogger(__name__)

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# The pause grows with the cluster, so the load on the API server does not.
_PODS_PER_SECOND = 50
_SHORTEST_PAUSE_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 600


async def look_forever(api: Api, cluster: Cluster, own_namespace: str) -> None:
    while True:
        listed = await persistently("look for uninjected pods", lambda: look(api, cluster, own_namespace))
        await asyncio.sleep(
            min(max(listed / _PODS_PER_SECOND, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        )


async def look(api: Api, cluster: Cluster, own_namespace: str) -> int:
    """Returns how many pods were listed: none, unless a selector or a policy could cover them."""
    selecting: defaultdict[str, list[RunTelemetry]] = defaultdict(list)
    for resource in cluster.resources():
        if resource.spec.selector:
            selecting[resource.metadata.namespace].append(resource)
    policies = cluster.policies
    paths = [PODS_PATH] if policies else [f"/api/v1/namespaces/{namespace}/pods" for namespace in selecting]
    found: defaultdict[Key, Findings] = defaultdict(Findings)
    listed = 0
    for path in paths:
        async for body in api.items(path, labelSelector=f"!{names.NAME_LABEL}", fieldSelector=_UNFINISHED):
            listed += 1
            namespace = body["metadata"]["namespace"]
            if namespace not in ("kube-system", own_namespace):
                view = View(
                    selecting.get(namespace, ()), policies, cluster.namespace_labels.get(namespace, {})
                )
                try:
                    _note(decide(body, view), namespace, body["metadata"]["name"], found)
                except Exception:  # One odd pod must not hide the others.
                    log.exception("could not check the pod %s/%s", namespace, body["metadata"]["name"])
                await asyncio.sleep(0)
    for key, tracked in cluster.tracked.items():
        if tracked.unlabelled != found[key]:
            tracked.unlabelled, tracked.is_urgent = found[key], True
    return listed


def _note(decision: Decision, namespace: str, pod: str, found: dict[Key, Findings]) -> None:
    missed = decision.wants_agent or bool(decision.refusals)
    resource = decision.resource.name if decision.resource else ""
    if resource:
        found[Key(namespace, resource)].add(f"{namespace}/{pod}", [], missed)
    for policy in decision.policies:
        # Nothing was done to this pod, so only what Audit has to say about it is true.
        audit = [each for each in decision.notices if each.policy == policy.name and not policy.enforced]
        if audit or (missed and policy.enforced):
            found[Key("", policy.name)].add(f"{namespace}/{pod}", audit, missed and policy.enforced)
