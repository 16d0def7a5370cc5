"""Pauses injection in a namespace where our image cannot start, so that it strands no further job.

A pause ends when the pod that caused it starts after all, or a later pod does, as with another image. If
nothing shows that the image works again, the pause runs out and the next pod tries.
"""

import asyncio
import logging
from collections.abc import Mapping

import msgspec

from runtelemetry.contract.admission import Pause, pauses_in
from runtelemetry.controller.retry import persistently
from runtelemetry.controller.runs.pods import Pod
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.kube import Api

log = logging.getLogger(__name__)

PAUSE_SECONDS = 900
_RENEW_SECONDS = 60
_LOOK_SECONDS = 0.5


def revised(pauses: Mapping[str, Pause], pods: Mapping[str, Pod], now: float) -> dict[str, Pause]:
    """The pauses that should be in force, by namespace."""
    recovered = {
        pod.namespace
        for pod in (pods.values() if pauses else ())
        if pod.record and pod.namespace in pauses
        if pod.created_at > pauses[pod.namespace].until - PAUSE_SECONDS
    }
    found = {
        namespace: pause
        for namespace, pause in pauses.items()
        if pause.until > now and namespace not in recovered
        if (pause.pod_uid not in pods or pods[pause.pod_uid].start_failure)
    }
    failing = (pod for pod in pods.values() if pod.start_failure)
    for pod in sorted(failing, key=lambda pod: (pod.created_at, pod.uid)):  # The newest has today's image.
        failure, old = pod.start_failure, pauses.get(pod.namespace)
        if failure and failure.is_about_image and now - (pod.ended_at or now) < _RENEW_SECONDS:
            is_fresh = old and old.pod_uid == pod.uid and old.until > now + PAUSE_SECONDS - _RENEW_SECONDS
            new = Pause(failure.image, failure.reason, failure.message, pod.uid, now + PAUSE_SECONDS)
            found[pod.namespace] = old if old and is_fresh else new
    return found


async def keep_forever(api: Api, cluster: Cluster, path: str) -> None:
    """`path` is the ConfigMap's. It is read again while it holds a pause, since a person may end one."""
    while True:
        await persistently("record where injection is paused", lambda: _update(api, cluster, path))
        await asyncio.sleep(_LOOK_SECONDS)
        while not (cluster.pauses or revised({}, cluster.pods, cluster.moment().now)):
            await asyncio.sleep(_LOOK_SECONDS)


async def _update(api: Api, cluster: Cluster, path: str) -> None:
    config_map, now = await api.get(path) or {}, cluster.moment().now
    stored = config_map.get("data") or {}
    pauses = revised(pauses_in(config_map, now), cluster.pods, now)
    for namespace in pauses.keys() - cluster.pauses.keys():
        log.warning("pausing injection in %s: %s", namespace, pauses[namespace].message)
    cluster.pauses = pauses
    data = {namespace: msgspec.json.encode(pause).decode() for namespace, pause in pauses.items()}
    if data != stored:
        await api.patch(path, {"data": dict.fromkeys(stored) | data})
