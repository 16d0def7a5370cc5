"""Keeps a TrainingRun for each run, in the run's own namespace, and removes the oldest."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from pydantic import ValidationError

from runtelemetry import kube
from runtelemetry.api.status import RunKey, Summary
from runtelemetry.contract import names
from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.retry import persistently
from runtelemetry.controller.runs.ending import ending_of
from runtelemetry.controller.runs.run import Run
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.status import announcements, conditions
from runtelemetry.controller.status.events import Events
from runtelemetry.controller.status.pacing import (
    FRESH_SECONDS,
    ROUTINE_SECONDS,
    URGENT_SECONDS,
    write_forever,
)
from runtelemetry.injection.owners import Owner
from runtelemetry.kube import Api, ApiError, Json
from runtelemetry.lineage import Lineage
from runtelemetry.runs.training import whole_second
from runtelemetry.vertex import ids

_WRITES_PER_SECOND = 100
_PRUNE_SECONDS = 10
_LONGEST_NAME = 200
_ASKING_SECONDS = 10  # A workload may state its end this long after its last pod's.


class Retention(NamedTuple):
    seconds: float
    per_namespace: int


@dataclass(slots=True)
class Kept:
    """The little that is remembered of every TrainingRun."""

    name: str
    ended_at: float | None
    is_troubled: bool  # It failed, or lost data.


@dataclass(slots=True)
class _Written:
    summary: Summary | None = None
    at: float = -math.inf


def expired(kept: dict[RunKey, Kept], retention: Retention, now: float) -> Iterator[RunKey]:
    """Runs under way are never among them."""
    ended: defaultdict[str, list[RunKey]] = defaultdict(list)
    for key, each in kept.items():
        if each.ended_at is not None and now - each.ended_at > retention.seconds:
            yield key
        elif each.ended_at is not None:
            ended[key[0]].append(key)
    for keys in ended.values():
        if len(keys) > retention.per_namespace:
            # The newest always stays, or a namespace full of failures would never show a success.
            newest = max(keys, key=lambda key: kept[key].ended_at or 0)
            keys.sort(key=lambda key: (key == newest, kept[key].is_troubled, kept[key].ended_at))
            yield from keys[: -retention.per_namespace]


class TrainingRuns:
    def __init__(
        self, api: Api, cluster: Cluster, events: Events, metrics: Metrics, retention: Retention
    ) -> None:
        self._api, self._cluster, self._events, self._metrics = api, cluster, events, metrics
        self._retention, self._lineage = retention, Lineage(api, 0)
        self._kept: dict[RunKey, Kept] = {}
        self._written: defaultdict[RunKey, _Written] = defaultdict(_Written)  # Only for the runs in memory.

    async def load(self) -> None:
        """Call this once the pods are known. A TrainingRun says more than its RunTelemetry's status."""
        async for body in self._api.items(kube.resources_path(plural=names.RUNS)):
            if summary := _summary_in(body):
                self._remember(body["metadata"]["name"], summary)
                if summary.ended_at is None or summary.key in self._cluster.runs:
                    self._cluster.runs[summary.key].resume(summary)
                    self._cluster.urgent_runs.add(summary.key)
                    self._written[summary.key].summary = summary

    async def write_forever(self) -> None:
        await write_forever(self._due, self._write, self._retry, self._metrics, _WRITES_PER_SECOND)

    async def prune_forever(self) -> None:
        while True:
            for key in self._written.keys() - self._cluster.runs.keys():
                del self._written[key]
            await persistently("remove old TrainingRuns", self._prune)
            await asyncio.sleep(_PRUNE_SECONDS)

    async def _prune(self) -> None:
        for key in list(expired(self._kept, self._retention, self._cluster.moment().now)):
            if (kept := self._kept[key]).ended_at is not None:
                with _unless(HTTPStatus.NOT_FOUND):
                    await self._api.request("DELETE", _path(key, kept.name))
                del self._kept[key]

    def _due(self) -> Iterable[RunKey]:
        now, urgent = time.monotonic(), self._cluster.urgent_runs
        live = (
            key for key, run in self._cluster.runs.items() if run.pods and run.last and not run.last.ended_at
        )
        routine = [
            key for key in live if key not in urgent and now - self._written[key].at >= ROUTINE_SECONDS
        ]
        pressing = [key for key in urgent if now - self._written[key].at >= URGENT_SECONDS]
        # A long round of routine writes must not keep news waiting.
        return [*pressing, *sorted(routine, key=lambda key: self._written[key].at)[:_WRITES_PER_SECOND]]

    def _retry(self, key: RunKey, seconds: float) -> None:
        self._cluster.urgent_runs.add(key)
        self._written[key].at = time.monotonic() + seconds

    async def _write(self, key: RunKey) -> bool:
        run, written = self._cluster.runs[key], self._written[key]
        written.at = time.monotonic()
        if written.summary is None and key in self._kept:  # A named run goes on, long after its last pod.
            stored = _summary_in(await self._api.get(_path(key, self._kept[key].name)) or {})
            if stored:
                run.resume(stored)
                written.summary = stored
        is_settled = await self._ask_workload(key, run)
        if is_settled:
            self._cluster.urgent_runs.discard(key)
        moment, old = self._cluster.moment(), written.summary
        summary = run.report(moment, FRESH_SECONDS)
        if summary is None:
            return await self._withdraw(key)
        stamped = conditions.stamped(
            summary.conditions, old.conditions if old else (), 0, whole_second(moment.now)
        )
        summary = summary.model_copy(update={"conditions": stamped})
        if summary != old:
            metadata = await self._store(
                summary, only_if_there=bool(old and old.ended_at and summary.ended_at)
            )
            self._metrics.status_writes.labels("written").inc()
            for each in announcements.of_run(old, summary) if metadata else ():
                self._events.announce_run(metadata, each)
        written.summary = summary
        return summary != old

    async def _ask_workload(self, key: RunKey, run: Run) -> bool:
        """Learn why a run's pods were stopped. Returns False if it is worth asking again."""
        moment, workload = self._cluster.moment(), run.workload
        summary = run.report(moment, FRESH_SECONDS)
        was_stopped = any(pod.trainer.stop for pod in run.pods.values())
        if not (summary and summary.ended_at and was_stopped and workload and workload.uid) or run.ending:
            return True
        with _unless(HTTPStatus.FORBIDDEN):
            path = await self._lineage.path_of(
                Owner(workload.api_version, workload.kind, workload.name), key[0]
            )
            run.ending = ending_of(workload, await self._api.get(path)) if path else None
            run.has_news = True
        return bool(run.ending) or moment.now - summary.ended_at.timestamp() > _ASKING_SECONDS

    async def _store(self, summary: Summary, only_if_there: bool) -> Json:
        """Returns the object's metadata. A finished run's that someone has deleted stays deleted."""
        key, status = summary.key, summary.as_json()
        if kept := self._kept.get(key):
            with _unless(HTTPStatus.NOT_FOUND):
                body = await self._api.patch(
                    _path(key, kept.name), [{"op": "add", "path": "/status", "value": status}]
                )
                self._remember(kept.name, summary)
                return dict(body["metadata"])
        if only_if_there:
            return {}
        for name in _names(summary):
            metadata = {"name": name, "labels": {names.NAME_LABEL: summary.resource}}
            body = {
                "apiVersion": names.API_VERSION,
                "kind": "TrainingRun",
                "metadata": metadata,
                "status": status,
            }
            try:
                body = await self._api.create(kube.resources_path(key[0], names.RUNS), body)
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND or "being terminated" in str(error):
                    return {}  # The namespace is going away.
                if error.status != HTTPStatus.CONFLICT:
                    raise
                # It is another run's name, unless the reply to an earlier try of ours was lost.
                found = _summary_in(await self._api.get(_path(key, name)) or {})
                if found and found.key != key:
                    continue
                self._remember(name, summary)
                return await self._store(summary, only_if_there=True)
            self._remember(name, summary)
            return dict(body["metadata"])
        return {}

    async def _withdraw(self, key: RunKey) -> bool:
        """A run whose pods all went before they started was never one."""
        if (kept := self._kept.get(key)) is None:
            return False
        with _unless(HTTPStatus.NOT_FOUND):
            await self._api.request("DELETE", _path(key, kept.name))
        del self._kept[key]
        self._written[key].summary = None
        return True

    def _remember(self, name: str, summary: Summary) -> None:
        is_troubled = summary.state == "Failed" or summary.has_lost_data
        self._kept[summary.key] = Kept(
            name, summary.ended_at.timestamp() if summary.ended_at else None, is_troubled
        )


def _names(summary: Summary) -> list[str]:
    """The short one, and one that no other run can want."""
    stem = ids.resource_id(summary.name, _LONGEST_NAME).rstrip("-")
    return [f"{stem}-{summary.id[-4:]}".rstrip("-"), f"{stem}-{ids.digest(*summary.key)[:12]}"]


def _path(key: RunKey, name: str) -> str:
    return f"{kube.resources_path(key[0], names.RUNS)}/{name}"


def _summary_in(body: Json) -> Summary | None:
    with suppress(ValidationError, KeyError):
        return Summary.model_validate(body["status"] | {"namespace": body["metadata"]["namespace"]})
    return None


@contextmanager
def _unless(status: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise
