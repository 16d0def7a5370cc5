"""Reading the cluster for a review. The reads are live, so a manifest and its Job can be applied together."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar, cast
from urllib.parse import quote

import msgspec

from runtelemetry import kube
from runtelemetry.api.base import InvalidResourceError, Resource, labelled_at, spec_changed_at
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract.admission import Pause, pauses_in
from runtelemetry.injection import pods
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.decision import View, asked_for
from runtelemetry.injection.owners import Owner
from runtelemetry.kube import Json
from runtelemetry.lineage import Lineage
from runtelemetry.webhook.presence import Presence

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Resource)

_OWNERS_FRESH_SECONDS = 2  # A label that is added to a workload is seen after this long at most.
_PAUSES_FRESH_SECONDS = 0.5  # Pauses are rare, so a burst of pods shares one read of them.


class SharedReads:
    """Keeps one read of each path in flight, however many pods arrive at once.

    A caller joins the next read and never the running one, which may have begun before its resource existed.
    """

    def __init__(self, api: kube.Api) -> None:
        self._api = api
        self._running: dict[str, asyncio.Task[Json | None]] = {}
        self._next: dict[str, asyncio.Task[Json | None]] = {}

    async def get(self, path: str) -> Json | None:
        if path not in self._next:
            self._next[path] = asyncio.create_task(self._read(path))
        return await asyncio.shield(self._next[path])

    async def _read(self, path: str) -> Json | None:
        if running := self._running.get(path):
            await asyncio.wait([running])
        self._running[path] = self._next.pop(path)
        try:
            return await self._api.get(path)
        finally:
            del self._running[path]


class Cluster:
    def __init__(self, api: kube.Api) -> None:
        self._reads = SharedReads(api)
        self._lineage = Lineage(api, _OWNERS_FRESH_SECONDS)
        self._constraints = {plural: Presence(api, plural) for plural in ("limitranges", "resourcequotas")}
        self._pauses: dict[str, Pause] = {}
        self._pauses_read_at = -math.inf
        self._last_job: tuple[object, float, Json | None] = None, 0, None

    async def follow(self) -> None:
        await asyncio.gather(*(each.follow() for each in self._constraints.values()))

    async def owners(self, body: Json, namespace: str) -> list[Owner]:
        return await self._lineage.owners_of(body, namespace)

    async def view(self, pod: Json, owners: Sequence[Owner]) -> View:
        """A label rules out every selector, so only the resource that it names is read."""
        namespace = pod["metadata"]["namespace"]
        resources, (policies, its_own) = await asyncio.gather(
            self._resources(namespace, asked_for(pod, owners)), self.policies(namespace)
        )
        return View(
            resources, policies, pods.labels_of(its_own), owners, labelled_at(its_own.get("metadata", {}))
        )

    async def all_policies(self) -> list[ClusterTelemetryPolicy]:
        return _valid(ClusterTelemetryPolicy, await self._items(kube.POLICIES_PATH))

    async def policies(self, namespace: str) -> tuple[list[ClusterTelemetryPolicy], Json]:
        """All policies, and the Namespace if any of them looks at its labels."""
        policies = await self.all_policies()
        if all(policy.spec.namespace_selector.empty for policy in policies):
            return policies, {}
        return policies, await self._reads.get(f"/api/v1/namespaces/{namespace}") or {}

    async def constraints(self, namespace: str) -> Constraints:
        async def read(plural: str) -> list[Json]:
            # These come from the API server's cache, which its own admission reads too.
            path = f"/api/v1/namespaces/{namespace}/{plural}?resourceVersion=0"
            return await self._items(path) if self._constraints[plural].may_be_in(namespace) else []

        return Constraints(*await asyncio.gather(*map(read, self._constraints)))

    async def job(self, pod: Json) -> Json | None:
        """A Job's pods come in a burst, and share one read. Only a quota makes its latest status matter."""
        namespace, name = pod["metadata"]["namespace"], pods.owner_job(pod)
        if name is None:
            return None
        references, read_at, job = self._last_job
        is_known = (
            references == pod["metadata"]["ownerReferences"]
            and time.monotonic() - read_at < _OWNERS_FRESH_SECONDS
        )
        if job is None or not is_known or self._constraints["resourcequotas"].may_be_in(namespace):
            path = await self._lineage.path_of(Owner("batch/v1", "Job", name), namespace)
            job = await self._reads.get(path) if path else None
            self._last_job = pod["metadata"]["ownerReferences"], time.monotonic(), job
        return job

    async def pause(self, namespace: str) -> Pause | None:
        if time.monotonic() - self._pauses_read_at > _PAUSES_FRESH_SECONDS and (path := kube.pauses_path()):
            began = time.monotonic()
            try:
                self._pauses = pauses_in(await self._reads.get(path), time.time())
            except kube.ApiError as error:  # During an upgrade, we may not have the right yet.
                log.warning("cannot read where injection is paused: %s", error)
            self._pauses_read_at = began
        return self._pauses.get(namespace)

    async def _resources(self, namespace: str, name: str | None) -> list[RunTelemetry]:
        if not name:
            return _valid(RunTelemetry, await self._long_list(kube.resources_path(namespace)))
        body = await self._reads.get(f"{kube.resources_path(namespace)}/{quote(name, safe='')}")
        return _valid(RunTelemetry, [body] if body else [])

    async def _long_list(self, path: str) -> list[Json]:
        """The API server's cache is three times as quick, and is used if it has as many as there are now."""
        first = await self._reads.get(f"{path}?limit=1") or {}
        if not first.get("metadata", {}).get("continue"):
            return cast(list[Json], first.get("items", []))
        cached = await self._items(f"{path}?resourceVersion=0")
        is_current = len(cached) - 1 == first["metadata"].get("remainingItemCount")
        return cached if is_current else await self._items(path)

    async def _items(self, path: str) -> list[Json]:
        return cast(list[Json], (await self._reads.get(path) or {}).get("items", []))


def _valid(model: type[R], bodies: list[Json]) -> list[R]:
    essentials = (
        {
            "metadata": {
                "name": body["metadata"]["name"],
                "specChangedAt": spec_changed_at(body["metadata"]) if model is ClusterTelemetryPolicy else 0,
            },
            "spec": body.get("spec", {}),
        }
        for body in bodies
    )
    parsed = (_parse(model, msgspec.json.encode(essential)) for essential in essentials)
    return [cast(R, resource) for resource in parsed if resource]


@lru_cache(maxsize=4096)
def _parse(model: type[Resource], body: bytes) -> Resource | None:
    try:
        return model.parse(msgspec.json.decode(body))
    except InvalidResourceError as error:
        # The resource was stored while the webhook was down. The controller says so in its status.
        log.warning("ignoring an invalid %s: %s", model.__name__, error)
        return None
