"""Posts Events at a bounded pace. Status holds the same facts, so an Event may be dropped, and is counted."""

import asyncio
import hashlib
import logging
import time
from collections import OrderedDict
from datetime import UTC, datetime

from runtelemetry.contract import names
from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.retry import API_FAILURES
from runtelemetry.controller.runs.pods import Pod
from runtelemetry.controller.state.resources import Key
from runtelemetry.controller.status.announcements import Announcement
from runtelemetry.kube import Api, ApiError, Json

log = logging.getLogger(__name__)

_PER_SECOND = 20
_MOST_WAITING = 2000
_LIFETIME_SECONDS = 3600  # how long an API server keeps an Event, by default
_LONGEST_MESSAGE = 1024


class Events:
    def __init__(self, api: Api, metrics: Metrics) -> None:
        self._api = api
        self._metrics = metrics
        self._waiting: asyncio.Queue[Json] = asyncio.Queue(_MOST_WAITING)
        self._told: OrderedDict[str, float] = OrderedDict()

    def announce(self, key: Key, uid: str, announcement: Announcement) -> None:
        about = {"apiVersion": names.API_VERSION, "kind": key.kind, "uid": uid, **key._asdict()}
        self._enqueue(about, f"{time.time_ns():x}", announcement)

    def announce_run(self, metadata: Json, announcement: Announcement) -> None:
        about = {key: metadata[key] for key in ("namespace", "name", "uid")}
        self._enqueue(
            {"apiVersion": names.API_VERSION, "kind": "TrainingRun", **about},
            f"{time.time_ns():x}",
            announcement,
        )

    def tell_notices(self, pod: Pod) -> None:
        """A workload hears each notice once, on its first pod. A fixed Event name prevents repeats."""
        now = time.time()
        while self._told and now - next(iter(self._told.values())) > _LIFETIME_SECONDS:
            self._told.popitem(last=False)
        if pod.admission is None or now - pod.created_at > _LIFETIME_SECONDS:
            return
        about = {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        }
        for notice in (each for each in pod.admission.notices if each.concerns_tenant):
            digest = hashlib.sha256(repr((pod.namespace, pod.owner, notice)).encode()).hexdigest()[:24]
            if digest not in self._told:
                self._told[digest] = now
                self._enqueue(about, digest, Announcement(True, notice.reason, notice.message))

    async def post_forever(self) -> None:
        while True:
            event = await self._waiting.get()
            try:
                await self._api.create(f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event)
                self._metrics.events.labels("posted").inc()
            except API_FAILURES as error:
                if not (isinstance(error, ApiError) and error.status == 409):
                    self._metrics.events.labels("dropped").inc()
                    log.warning("could not post the Event %s: %s", event["reason"], error)
            await asyncio.sleep(1 / _PER_SECOND)

    def _enqueue(self, about: Json, suffix: str, announcement: Announcement) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"runtelemetry.{suffix}", "namespace": about["namespace"] or "default"},
            "involvedObject": about,
            "type": "Warning" if announcement.is_warning else "Normal",
            "reason": announcement.reason[:128],
            "message": announcement.message[:_LONGEST_MESSAGE],
            "source": {"component": "runtelemetry"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._waiting.put_nowait(event)
        except asyncio.QueueFull:
            self._metrics.events.labels("dropped").inc()
