"""Judges workloads and not pods, so that a policy also sees those that are suspended, scheduled or over."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.status import Violation
from runtelemetry.contract.admission import Notice
from runtelemetry.contract.settings import Workload
from runtelemetry.controller.runs.ending import ending_of
from runtelemetry.injection import preview
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.decision import View, decide
from runtelemetry.injection.inject import Surroundings
from runtelemetry.injection.owners import reference_in
from runtelemetry.injection.sidecar import Installation
from runtelemetry.injection.workloads import WORKLOADS, workload_of
from runtelemetry.kube import Api, ApiError, Json
from runtelemetry.policy.allow import has_allow_list
from runtelemetry.policy.limits import limits_of
from runtelemetry.runs.training import Ending

log = logging.getLogger(__name__)

_REMEMBERED_SECONDS = 24 * 3600  # A short job may be gone long before anybody reads the list.
_LONGEST_MESSAGE = 300


class _Seen(NamedTuple):
    violation: Violation
    generation: int  # The policy's.
    at: float


class Violations:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._seen: dict[tuple[str, str], _Seen] = {}  # The key is a policy and a workload.

    def of(self, policy: ClusterTelemetryPolicy) -> list[Violation]:
        found = (seen.violation for (name, _), seen in self._seen.items() if name == policy.name)
        return sorted(found, key=lambda each: (not each.refused, each.workload))

    async def look(
        self, policies: Sequence[ClusterTelemetryPolicy], view_of: Callable[[str], View | None], now: float
    ) -> int:
        """Returns how many workloads were listed."""
        strict = {
            each.name: each
            for each in policies
            if each.spec.require or has_allow_list(each) or limits_of(each)
        }
        if not strict:
            self._seen = {}
            return 0
        seen, present, listed = {}, set(), 0
        constraints = await self._constraints()
        async for body in self._workloads():
            listed += 1
            metadata, owner = body["metadata"], reference_in(body)
            is_part = owner and workload_of({"apiVersion": owner.api_version, "kind": owner.kind})
            if not is_part and (view := view_of(metadata["namespace"])):
                title = f"{metadata['namespace']}/{body['kind']}/{metadata['name']}"
                present.add(title)
                try:
                    for name, violation in judge(body, title, view, constraints.get(metadata["namespace"])):
                        seen[name, title] = _Seen(violation, strict[name].metadata.generation, now)
                except Exception:  # One odd workload must not hide the others.
                    log.exception("could not check %s", title)
                await asyncio.sleep(0)
        for (name, title), old in self._seen.items():
            is_current = name in strict and strict[name].metadata.generation == old.generation
            if (
                is_current
                and title not in present
                and not strict[name].enforced
                and now - old.at < _REMEMBERED_SECONDS
            ):
                seen[name, title] = old
        self._seen = seen
        return listed

    async def _constraints(self) -> dict[str, Constraints]:
        """Each quota counts as unused, since what uses it may be the very workload that is judged."""
        found: defaultdict[str, tuple[list[Json], list[Json]]] = defaultdict(lambda: ([], []))
        for position, plural in enumerate(("limitranges", "resourcequotas")):
            async for body in self._api.items(f"/api/v1/{plural}"):
                found[body["metadata"]["namespace"]][position].append(body | {"status": {}})
        return {namespace: Constraints(*lists) for namespace, lists in found.items()}

    async def _workloads(self) -> AsyncIterator[Json]:
        groups = (await self._api.get("/apis") or {}).get("groups", ())
        versions = {group["name"]: [each["groupVersion"] for each in group["versions"]] for group in groups}
        for workload in WORKLOADS:
            for version in versions.get(workload.group, ()):  # The preferred one comes first.
                try:
                    async for body in self._api.items(f"/apis/{version}/{workload.plural}"):
                        yield body | {"apiVersion": version, "kind": workload.kind}
                    break
                except ApiError as error:
                    if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                        raise


def judge(
    body: Json, title: str, view: View, constraints: Constraints | None
) -> Iterator[tuple[str, Violation]]:
    """Each policy that the workload breaks. It is judged as if it were new and that policy enforced."""
    strict = [each.in_mode("Enforce") for each in view.policies]
    is_over = ending_of(Workload(uid=body["metadata"]["uid"]), body) == Ending("Succeeded")
    for first in preview.first_pods(body, body["metadata"]["namespace"]):
        as_new = first._replace(owners=[owner._replace(created_at=None) for owner in first.owners])
        if obstacles := _obstacles(as_new, replace(view, policies=strict), constraints):
            refusing = () if is_over else {each.policy for each in _obstacles(first, view, constraints)}
            for name in {each.policy for each in obstacles} - {""}:
                message = ". ".join(each.message for each in obstacles if each.policy == name)
                yield (
                    name,
                    Violation(workload=title, refused=name in refusing, message=message[:_LONGEST_MESSAGE]),
                )


def _obstacles(first: preview.Preview, view: View, constraints: Constraints | None) -> Sequence[Notice]:
    if constraints is None:  # Deciding costs far less than injecting.
        return decide(first.pod, replace(view, owners=first.owners)).refusals
    return preview.judge(first, view, Surroundings(Installation("IMAGE"), constraints))[1].obstacles
