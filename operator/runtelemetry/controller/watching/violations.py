"""Judges workloads and not pods, so that a policy also sees those that are suspended, scheduled or over."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.status import Violation
from runtelemetry.injection import preview
from runtelemetry.injection.decision import View, decide
from runtelemetry.injection.owners import reference_in
from runtelemetry.injection.workloads import WORKLOADS, workload_of
from runtelemetry.kube import Api, ApiError, Json
from runtelemetry.policy.allow import has_allow_list
from runtelemetry.policy.limits import limits_console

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
            if each.spec.require or has_allow_list(each) or limits_console(each)
        }
        if not strict:
            self._seen = {}
            return 0
        seen, present, listed = {}, set(), 0
        async for body in self._workloads():
            listed += 1
            metadata, owner = body["metadata"], reference_in(body)
            is_part = owner and workload_of({"apiVersion": owner.api_version, "kind": owner.kind})
            if not is_part and (view := view_of(metadata["namespace"])):
                title = f"{metadata['namespace']}/{body['kind']}/{metadata['name']}"
                present.add(title)
                try:
                    for name, violation in judge(body, title, view):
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


def judge(body: Json, title: str, view: View) -> Iterator[tuple[str, Violation]]:
    """Each policy that the workload breaks. It is judged as if it were new and that policy enforced."""
    strict = [
        each.model_copy(update={"spec": each.spec.model_copy(update={"mode": "Enforce"})})
        for each in view.policies
    ]
    for first in preview.first_pods(body, body["metadata"]["namespace"]):
        as_new = [owner._replace(created_at=None) for owner in first.owners]
        if refusals := decide(first.pod, replace(view, policies=strict, owners=as_new)).refusals:
            refusing = {
                each.policy for each in decide(first.pod, replace(view, owners=first.owners)).refusals
            }
            for name in {each.policy for each in refusals} - {""}:
                message = ". ".join(each.message for each in refusals if each.policy == name)
                yield (
                    name,
                    Violation(workload=title, refused=name in refusing, message=message[:_LONGEST_MESSAGE]),
                )
