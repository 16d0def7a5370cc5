"""Reads a pod's owners from the API server, for the webhook and the controller. Only metadata is fetched."""

import asyncio
import re
import time
from http import HTTPStatus

from runtelemetry import kube
from runtelemetry.injection.owners import Owner, as_owner, reference_in
from runtelemetry.injection.workloads import workload_of
from runtelemetry.kube import Json

_MOST_OWNERS = 8
_MOST_REMEMBERED = 20_000
_FETCHABLE = re.compile(r"(?:[a-z0-9][a-z0-9.-]*/)?[a-z0-9]+ [A-Za-z0-9][\w.:-]*")  # A version and a name.

_Link = tuple[Owner, Owner | None]  # An owner, and the reference to its own.


class Lineage:
    """Each owner is remembered by its UID for a while, so that the pods of a job share one read."""

    def __init__(self, api: kube.Api, fresh_seconds: float) -> None:
        self._api, self._fresh_seconds = api, fresh_seconds
        self._links: dict[str, tuple[float, asyncio.Task[_Link]]] = {}  # The oldest comes first.
        self._plurals = {("v1", "Pod"): "pods"}

    async def owners_of(self, body: Json, namespace: str) -> list[Owner]:
        """An owner that is gone or may not be read ends the list, with what its reference says."""
        owners: list[Owner] = []
        reference = reference_in(body)
        while reference and len(owners) < _MOST_OWNERS:
            owner, reference = await asyncio.shield(self._link(reference, namespace))
            owners.append(owner)
        return owners

    async def path_of(self, owner: Owner, namespace: str) -> str | None:
        """None for a kind that the server does not have, and for a reference that could name nothing."""
        if not _FETCHABLE.fullmatch(f"{owner.api_version} {owner.name}"):
            return None
        key = owner.api_version, owner.kind
        group_path = f"/apis/{owner.api_version}" if owner.group else "/api/v1"
        if known := workload_of({"apiVersion": owner.api_version, "kind": owner.kind}):
            self._plurals[key] = known.plural
        if key not in self._plurals:
            kinds = (await self._api.get(group_path) or {}).get("resources", ())
            plurals = (
                each["name"] for each in kinds if each["kind"] == owner.kind and "/" not in each["name"]
            )
            if (plural := next(plurals, None)) is None:
                return None
            self._plurals[key] = plural
        return f"{group_path}/namespaces/{namespace}/{self._plurals[key]}/{owner.name}"

    def _link(self, reference: Owner, namespace: str) -> asyncio.Task[_Link]:
        now, links, key = time.monotonic(), self._links, f"{namespace}/{reference.name}/{reference.uid}"
        while links and (len(links) >= _MOST_REMEMBERED or next(iter(links.values()))[0] < now):
            del links[next(iter(links))]
        if key not in links or (links[key][1].done() and links[key][1].exception()):
            links.pop(key, None)
            links[key] = now + self._fresh_seconds, asyncio.create_task(self._read(reference, namespace))
        return links[key][1]

    async def _read(self, reference: Owner, namespace: str) -> _Link:
        try:
            path = await self.path_of(reference, namespace)
            body = await self._api.get(path, metadata_only=True) if path else None
        except kube.ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            body = None
        if body is None or body["metadata"]["uid"] != reference.uid:
            return reference, None
        owner = as_owner(body | {"apiVersion": reference.api_version, "kind": reference.kind})
        return owner, reference_in(body)
