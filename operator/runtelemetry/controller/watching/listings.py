"""Full listings, for what kopf's watches cannot tell: when all has been seen, and what went in a gap."""

import asyncio
import logging

from runtelemetry import kube
from runtelemetry.contract import names
from runtelemetry.controller.retry import persistently
from runtelemetry.controller.state.cluster import Cluster

log = logging.getLogger(__name__)

PODS_PATH = "/api/v1/pods"
_OBJECT_PATHS = (kube.POLICIES_PATH, kube.resources_path())
_FIRST_SECONDS = 30  # A pod may be deleted between our first listing and kopf's.
_EVERY_SECONDS = 300


async def load(api: kube.Api, cluster: Cluster) -> None:
    """Status is written only after this, or every run would seem to have lost its pods."""
    async for body in api.items("/api/v1/namespaces"):
        cluster.see_namespace(body)
    for path in _OBJECT_PATHS:
        async for body in api.items(path):
            cluster.see_object(body)
    async for body in api.items(PODS_PATH, labelSelector=names.NAME_LABEL):
        try:
            cluster.see_pod(body)
        except Exception:  # One odd pod must not keep the controller from starting.
            log.exception("ignoring the pod %s/%s", body["metadata"]["namespace"], body["metadata"]["name"])


async def prune(api: kube.Api, cluster: Cluster) -> None:
    """Drop what was deleted while a watch was broken."""
    objects = {tracked.stored.uid: key for key, tracked in cluster.tracked.items() if tracked.stored}
    pods = set(cluster.pods)
    for path in _OBJECT_PATHS:
        async for body in api.items(path):
            objects.pop(body["metadata"]["uid"], None)
    async for body in api.items(PODS_PATH, labelSelector=names.NAME_LABEL):
        pods.discard(body["metadata"]["uid"])
    for uid, key in objects.items():
        cluster.lose_object(key, uid)
    for uid in pods:
        cluster.lose_pod(uid)


async def prune_forever(api: kube.Api, cluster: Cluster) -> None:
    await asyncio.sleep(_FIRST_SECONDS)
    while True:
        await persistently("list pods and resources", lambda: prune(api, cluster))
        await asyncio.sleep(_EVERY_SECONDS)
