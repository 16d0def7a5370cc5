"""Writes status: once for each resource however many pods changed, and only when it differs."""

import asyncio
import logging
import time
from collections.abc import Iterator

from runtelemetry.api.status import RunStatus, Status
from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.retry import API_FAILURES
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.state.resources import Tracked
from runtelemetry.controller.status import announcements, report
from runtelemetry.controller.status.events import Events
from runtelemetry.controller.vertex.provisioning import Provisioning
from runtelemetry.controller.vertex.reconciler import Reconciler
from runtelemetry.kube import Api

log = logging.getLogger(__name__)

URGENT_SECONDS = 2  # The least time between two writes of one status.
ROUTINE_SECONDS = 20  # The pace for counters, and for what only the passing of time reveals.
_WRITERS = 16
_WRITES_PER_SECOND = 50


class Publisher:
    def __init__(
        self, api: Api, cluster: Cluster, provisioning: Provisioning, events: Events, metrics: Metrics
    ) -> None:
        self._api = api
        self._cluster = cluster
        self._provisioning = provisioning
        self._events = events
        self._metrics = metrics
        self._reconciler = Reconciler(api, provisioning, self.publish)

    async def publish_forever(self) -> None:
        while True:
            due = iter(self._due())
            await asyncio.gather(*(self._work_through(due) for _ in range(_WRITERS)))
            await asyncio.sleep(0.25)

    async def publish(self, tracked: Tracked) -> bool:
        """Bring a status up to date now. Returns whether that took a write."""
        async with tracked.writing:
            if tracked.is_urgent:  # Every change that bears on the review makes a resource urgent.
                tracked.review = report.review(tracked, self._cluster.policies_in(tracked.key.namespace))
            tracked.is_urgent, tracked.reported_at = False, time.monotonic()
            if (stored := tracked.stored) is None:
                return False
            runs = report.runs_of(tracked, self._cluster.moment())
            status = self._status(tracked, runs)
            body = status.as_json()
            if is_new := body != stored.status:
                # The patch's test keeps one object's status from landing on its namesake.
                same = {"op": "test", "path": "/metadata/uid", "value": stored.uid}
                replace = {"op": "add", "path": "/status", "value": body}
                await self._api.patch(f"{tracked.key.path}/status", [same, replace])
                stored.status = body
                self._metrics.status_writes.labels("written").inc()
            since = self._cluster.started_at
            for each in announcements.of_change(tracked.reported, status, tracked.run_phases, runs, since):
                self._events.announce(tracked.key, stored.uid, each)
            tracked.reported, tracked.run_phases = status, announcements.phases(runs)
            tracked.forget_unlisted_runs()
            return is_new

    def _due(self) -> list[Tracked]:
        now = time.monotonic()
        due = (
            tracked
            for tracked in self._cluster.tracked.values()
            if now - tracked.reported_at >= (URGENT_SECONDS if tracked.is_urgent else ROUTINE_SECONDS)
        )
        return sorted(due, key=lambda tracked: tracked.reported_at)

    async def _work_through(self, due: Iterator[Tracked]) -> None:
        for tracked in due:
            began = time.monotonic()
            try:
                wrote = await self.publish(tracked)
            except Exception as error:  # One resource's fault must not stop the others.
                wrote, expected = True, isinstance(error, API_FAILURES)
                tracked.is_urgent, tracked.reported_at = True, began + (0 if expected else ROUTINE_SECONDS)
                self._metrics.status_writes.labels("failed").inc()
                log.warning("could not report on %s: %r", tracked.key.path, error, exc_info=not expected)
            await asyncio.sleep(began + _WRITERS / _WRITES_PER_SECOND - time.monotonic() if wrote else 0)

    def _status(self, tracked: Tracked, runs: list[RunStatus]) -> Status:
        assert tracked.stored
        moment = self._cluster.moment()
        if tracked.key.is_policy:
            outcomes = map(self._provisioning.outcome_for, {run.namespace for run in runs})
            return report.policy_status(tracked, filter(None, outcomes), runs, moment)
        self._reconciler.follow(tracked, tracked.review)
        return report.resource_status(tracked, tracked.review, runs, moment)
