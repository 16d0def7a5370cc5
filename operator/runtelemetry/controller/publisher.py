"""Writes status: once per subject however many pods changed, and only when it differs."""

import asyncio
import logging
import time
from collections.abc import Iterator

from runtelemetry.api.status import RunStatus, Status
from runtelemetry.controller import announcements, report
from runtelemetry.controller.claims import Claims
from runtelemetry.controller.cluster import Cluster
from runtelemetry.controller.events import Events
from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.provisioning import Provisioning
from runtelemetry.controller.retry import API_FAILURES
from runtelemetry.controller.subject import Subject
from runtelemetry.kube import Api

log = logging.getLogger(__name__)

URGENT_SECONDS = 2  # the least time between two writes of one status
ROUTINE_SECONDS = 20  # for counters, and for what only the passing of time reveals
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
        self._claims = Claims(api, provisioning, self.publish)

    async def publish_forever(self) -> None:
        while True:
            due = iter(self._due())
            await asyncio.gather(*(self._work_through(due) for _ in range(_WRITERS)))
            await asyncio.sleep(0.25)

    async def publish(self, subject: Subject) -> bool:
        """Bring a status up to date now. Returns whether that took a write."""
        async with subject.writing:
            if subject.is_urgent:  # as it is after any change that bears on the review
                subject.review = report.review(subject, self._cluster.policies_in(subject.key.namespace))
            subject.is_urgent, subject.reported_at = False, time.monotonic()
            if (stored := subject.stored) is None:
                return False
            runs = report.runs_of(subject, self._cluster.moment())
            status = self._status(subject, runs)
            body = status.as_json()
            if is_new := body != stored.status:
                # The test keeps one object's status from landing on its namesake.
                same = {"op": "test", "path": "/metadata/uid", "value": stored.uid}
                replace = {"op": "add", "path": "/status", "value": body}
                await self._api.patch(f"{subject.key.path}/status", [same, replace])
                stored.status = body
                self._metrics.status_writes.labels("written").inc()
            since = self._cluster.started_at
            for each in announcements.of_change(subject.reported, status, subject.run_phases, runs, since):
                self._events.announce(subject.key, stored.uid, each)
            subject.reported, subject.run_phases = status, announcements.phases(runs)
            subject.forget_unlisted_runs()
            return is_new

    def _due(self) -> list[Subject]:
        now = time.monotonic()
        due = (
            subject
            for subject in self._cluster.subjects.values()
            if now - subject.reported_at >= (URGENT_SECONDS if subject.is_urgent else ROUTINE_SECONDS)
        )
        return sorted(due, key=lambda subject: subject.reported_at)

    async def _work_through(self, due: Iterator[Subject]) -> None:
        for subject in due:
            began = time.monotonic()
            try:
                wrote = await self.publish(subject)
            except Exception as error:  # whatever is wrong with one subject, the others go on
                wrote, expected = True, isinstance(error, API_FAILURES)
                subject.is_urgent, subject.reported_at = True, began + (0 if expected else ROUTINE_SECONDS)
                self._metrics.status_writes.labels("failed").inc()
                log.warning("could not report on %s: %r", subject.key.path, error, exc_info=not expected)
            await asyncio.sleep(began + _WRITERS / _WRITES_PER_SECOND - time.monotonic() if wrote else 0)

    def _status(self, subject: Subject, runs: list[RunStatus]) -> Status:
        assert subject.stored
        moment = self._cluster.moment()
        if subject.key.is_policy:
            outcomes = map(self._provisioning.outcome_for, {run.namespace for run in runs})
            return report.policy_status(subject, filter(None, outcomes), runs, moment)
        self._claims.follow(subject, subject.review)
        return report.resource_status(subject, subject.review, runs, moment)
