"""Keeps each resource's Vertex instance, and its finalizer, in step with its spec."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from runtelemetry.controller.retry import API_FAILURES
from runtelemetry.controller.state.resources import Key, Review, Stored, Tracked
from runtelemetry.controller.status.announcements import Announcement
from runtelemetry.controller.status.events import Events
from runtelemetry.controller.vertex import finalizer
from runtelemetry.controller.vertex.provisioning import FINALIZER, InstanceRequest, Provisioning
from runtelemetry.kube import Api
from runtelemetry.vertex.provisioning import RETRY_SECONDS, Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Desired:
    uid: str
    request: InstanceRequest | None
    is_stalled: bool  # the spec is invalid or forbidden, so nothing is created and nothing given up
    deleting: bool


@dataclass
class _Loop:
    desired: _Desired
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Reconciler:
    def __init__(
        self,
        api: Api,
        provisioning: Provisioning,
        publish: Callable[[Tracked], Awaitable[object]],
        events: Events,
    ) -> None:
        self._events = events
        self._api = api
        self._provisioning = provisioning
        self._publish = publish
        self._loops: dict[Tracked, _Loop] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def follow(self, tracked: Tracked, review: Review | None) -> None:
        assert tracked.stored
        request = _request_of(tracked.key, review)
        is_stalled = review is None or bool(review.refusals)
        desired = _Desired(tracked.stored.uid, request, is_stalled, tracked.stored.deleting)
        if loop := self._loops.get(tracked):
            if loop.desired != desired:
                if (
                    review
                    and loop.desired.request
                    and _instance_of(loop.desired.request) != _instance_of(request)
                ):
                    tracked.vertex, tracked.progress = None, Progress()
                loop.desired = desired
                loop.changed.set()
        elif request or FINALIZER in tracked.stored.finalizers:
            self._loops[tracked] = _Loop(desired)
            task = asyncio.create_task(self._reconcile_forever(tracked, self._loops[tracked]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _reconcile_forever(self, tracked: Tracked, loop: _Loop) -> None:
        while stored := tracked.stored:
            loop.changed.clear()
            try:
                pause = await self._step(tracked, stored, loop)
            except Exception as error:  # One resource's fault must not stop the others.
                unexpected = not isinstance(error, API_FAILURES)
                log.warning("could not provision for %s: %r", tracked.key.path, error, exc_info=unexpected)
                pause = RETRY_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(loop.changed.wait(), pause)
        del self._loops[tracked]
        # The resource may have been applied again, and then has a new loop.
        if all(other.key != tracked.key for other in self._loops):
            self._provisioning.forget(*tracked.key)

    async def _step(self, tracked: Tracked, stored: Stored, loop: _Loop) -> float:
        """Returns how long to wait before the next step."""
        desired = loop.desired

        async def save(progress: Progress) -> None:
            tracked.progress = progress
            await self._publish(tracked)

        request = desired.request
        if desired.uid != stored.uid or (desired.is_stalled and not desired.deleting):
            return RETRY_SECONDS
        if request is None or (desired.deleting and FINALIZER not in stored.finalizers):
            if stored.problem and FINALIZER in stored.finalizers:
                message = (
                    f"The Vertex instance {tracked.progress.tensorboard} is kept and not deleted,"
                    f" because the spec is not valid ({stored.problem}). Delete the instance by hand."
                )
                self._events.announce(tracked.key, stored.uid, Announcement(True, "InstanceKept", message))
            self._provisioning.forget(*tracked.key)
            await self._hold(tracked.key, stored, False)
            return RETRY_SECONDS
        if desired.deleting:
            outcome = await self._provisioning.release(request, tracked.progress, save)
            await self._hold(tracked.key, stored, not outcome.ready)
        else:
            await self._hold(tracked.key, stored, request.needs_finalizer)
            outcome = await self._provisioning.reconcile(request, tracked.progress, save)
        if outcome != tracked.vertex and _instance_of(loop.desired.request) == _instance_of(request):
            tracked.vertex, tracked.progress, tracked.is_urgent = outcome, outcome.progress, True
        return outcome.retry_seconds

    async def _hold(self, key: Key, stored: Stored, wanted: bool) -> None:
        stored.finalizers = await finalizer.hold(self._api, key, stored.finalizers, wanted)


def _request_of(key: Key, review: Review | None) -> InstanceRequest | None:
    vertex = review.spec.vertex if review else None
    if vertex is None:
        return None
    named, delete = str(vertex.tensorboard or ""), vertex.deletion_policy == "Delete"
    return InstanceRequest(key.namespace, key.name, vertex.project or "", vertex.region or "", named, delete)


def _instance_of(request: InstanceRequest | None) -> InstanceRequest | None:
    """The part of a request that says which instance it means."""
    return request and replace(request, delete=False)
