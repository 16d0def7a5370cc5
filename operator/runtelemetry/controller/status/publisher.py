"""Writes status: once for each resource however many pods changed, and only when it differs."""

import time

from runtelemetry.api.status import RunStatus, Status
from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.state.resources import Tracked
from runtelemetry.controller.status import announcements, report
from runtelemetry.controller.status.events import Events
from runtelemetry.controller.status.pacing import (
    FRESH_SECONDS,
    ROUTINE_SECONDS,
    URGENT_SECONDS,
    write_forever,
)
from runtelemetry.controller.vertex.provisioning import Provisioning
from runtelemetry.controller.vertex.reconciler import Reconciler
from runtelemetry.kube import Api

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
        self._reconciler = Reconciler(api, provisioning, self.publish, events)

    async def publish_forever(self) -> None:
        await write_forever(self._due, self.publish, self._retry, self._metrics, _WRITES_PER_SECOND)

    async def publish(self, tracked: Tracked) -> bool:
        """Bring a status up to date now. Returns whether that took a write."""
        async with tracked.writing:
            if tracked.is_urgent:  # Every change that bears on the review makes a resource urgent.
                tracked.review = report.review(tracked, self._cluster.policies_in(tracked.key.namespace))
            tracked.is_urgent, tracked.reported_at = False, time.monotonic()
            if (stored := tracked.stored) is None:
                return False
            runs = report.runs_of(tracked, self._cluster.moment(), FRESH_SECONDS)
            status = self._status(tracked, runs)
            body = status.as_json()
            if is_new := body != stored.status:
                # The patch's test keeps one object's status from landing on its namesake.
                same = {"op": "test", "path": "/metadata/uid", "value": stored.uid}
                replace = {"op": "add", "path": "/status", "value": body}
                await self._api.patch(f"{tracked.key.path}/status", [same, replace])
                stored.status = body
                self._metrics.status_writes.labels("written").inc()
            for each in announcements.of_change(tracked.reported, status):
                self._events.announce(tracked.key, stored.uid, each)
            tracked.reported = status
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

    def _retry(self, tracked: Tracked, seconds: float) -> None:
        tracked.is_urgent, tracked.reported_at = True, time.monotonic() + seconds

    def _status(self, tracked: Tracked, runs: list[RunStatus]) -> Status:
        assert tracked.stored
        moment = self._cluster.moment()
        if tracked.key.is_policy:
            outcomes = map(self._provisioning.outcome_for, {run.namespace for run in runs})
            return report.policy_status(tracked, self._cluster.policies, filter(None, outcomes), runs, moment)
        self._reconciler.follow(tracked, tracked.review)
        return report.resource_status(tracked, tracked.review, runs, moment)
