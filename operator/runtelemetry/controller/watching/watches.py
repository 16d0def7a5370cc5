"""The kopf side. Only `on.event` is used, since kopf's other handlers leave marks on what it watches."""

import os
from typing import Any, cast

import kopf

from runtelemetry.contract import names
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.state.resources import key_of

_registry = kopf.OperatorRegistry()


class _NoDiffBase(kopf.DiffBaseStorage):
    """kopf would deep-copy every object at every event, for a diff that `on.event` handlers never get."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


@kopf.on.login(registry=_registry)
def _log_in(**arguments: Any) -> kopf.ConnectionInfo | None:
    login = kopf.login_with_kubeconfig if "KUBECONFIG" in os.environ else kopf.login_via_client
    return login(**arguments)


@kopf.on.event("v1", "pods", registry=_registry)
async def _pod(event: Any, memo: Any, **_: Any) -> None:
    pod = _cluster(memo).see_pod(event["object"])
    if event["type"] == "DELETED":
        _cluster(memo).lose_pod(pod.uid)


@kopf.on.event("v1", "namespaces", registry=_registry)
async def _namespace(event: Any, memo: Any, **_: Any) -> None:
    if event["type"] == "DELETED":
        _cluster(memo).lose_namespace(event["object"]["metadata"]["name"])
    else:
        _cluster(memo).see_namespace(event["object"])


@kopf.on.event(names.GROUP, names.VERSION, names.RESOURCES, registry=_registry)
@kopf.on.event(names.GROUP, names.VERSION, names.POLICIES, registry=_registry)
async def _object(event: Any, memo: Any, **_: Any) -> None:
    if event["type"] == "DELETED":
        _cluster(memo).lose_object(key_of(event["object"]), event["object"]["metadata"]["uid"])
    else:
        _cluster(memo).see_object(event["object"])


def _cluster(memo: Any) -> Cluster:
    return cast(Cluster, memo["cluster"])


async def watch(cluster: Cluster) -> None:
    """Feed `cluster` until SIGTERM."""
    settings = kopf.OperatorSettings()
    settings.watching.label_selectors["v1", "pods"] = names.NAME_LABEL
    settings.watching.chunk_size = 100
    # A connection that died unnoticed would otherwise freeze every status.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    # An idle worker holds on to its object's last event.
    settings.queueing.idle_timeout = 0.1
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    memo = kopf.Memo(cluster=cluster)
    await kopf.operator(registry=_registry, settings=settings, memo=memo, standalone=True, clusterwide=True)
