"""Keeps each resource's Vertex instance, and its finalizer, in step with its spec."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from runtelemetry.controller import finalizer
from runtelemetry.controller.provisioning import FINALIZER, Claim, Provisioning
from runtelemetry.controller.retry import API_FAILURES
from runtelemetry.controller.subject import Key, Review, Stored, Subject
from runtelemetry.kube import Api
from runtelemetry.vertex.provisioning import RETRY_SECONDS, Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Wish:
    uid: str
    claim: Claim | None
    is_stalled: bool  # the spec is invalid or forbidden, so nothing is created and nothing given up
    deleting: bool


@dataclass
class _Keeper:
    wish: _Wish
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Claims:
    def __init__(
        self, api: Api, provisioning: Provisioning, publish: Callable[[Subject], Awaitable[object]]
    ) -> None:
        self._api = api
        self._provisioning = provisioning
        self._publish = publish
        self._keepers: dict[Subject, _Keeper] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def follow(self, subject: Subject, review: Review | None) -> None:
        assert subject.stored
        claim = _claim(subject.key, review)
        is_stalled = review is None or bool(review.refusals)
        wish = _Wish(subject.stored.uid, claim, is_stalled, subject.stored.deleting)
        if keeper := self._keepers.get(subject):
            if keeper.wish != wish:
                if review and keeper.wish.claim and _place(keeper.wish.claim) != _place(claim):
                    subject.vertex, subject.progress = None, Progress()
                keeper.wish = wish
                keeper.changed.set()
        elif claim or FINALIZER in subject.stored.finalizers:
            self._keepers[subject] = _Keeper(wish)
            task = asyncio.create_task(self._keep(subject, self._keepers[subject]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _keep(self, subject: Subject, keeper: _Keeper) -> None:
        while stored := subject.stored:
            keeper.changed.clear()
            try:
                pause = await self._step(subject, stored, keeper)
            except Exception as error:  # whatever is wrong with one resource, the others go on
                unexpected = not isinstance(error, API_FAILURES)
                log.warning("could not provision for %s: %r", subject.key.path, error, exc_info=unexpected)
                pause = RETRY_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(keeper.changed.wait(), pause)
        del self._keepers[subject]
        if all(other.key != subject.key for other in self._keepers):  # else it has been applied again
            self._provisioning.forget(*subject.key)

    async def _step(self, subject: Subject, stored: Stored, keeper: _Keeper) -> float:
        """Returns how long to wait before the next step."""
        wish = keeper.wish

        async def save(progress: Progress) -> None:
            subject.progress = progress
            await self._publish(subject)

        claim = wish.claim
        if wish.uid != stored.uid or (wish.is_stalled and not wish.deleting):
            return RETRY_SECONDS
        if claim is None or (wish.deleting and FINALIZER not in stored.finalizers):
            self._provisioning.forget(*subject.key)
            await self._hold(subject.key, stored, False)
            return RETRY_SECONDS
        if wish.deleting:
            outcome = await self._provisioning.release(claim, subject.progress, save)
            await self._hold(subject.key, stored, not outcome.ready)
        else:
            await self._hold(subject.key, stored, claim.needs_finalizer)
            outcome = await self._provisioning.reconcile(claim, subject.progress, save)
        if outcome != subject.vertex and _place(keeper.wish.claim) == _place(claim):
            subject.vertex, subject.progress, subject.is_urgent = outcome, outcome.progress, True
        return outcome.retry_seconds

    async def _hold(self, key: Key, stored: Stored, wanted: bool) -> None:
        stored.finalizers = await finalizer.hold(self._api, key, stored.finalizers, wanted)


def _claim(key: Key, review: Review | None) -> Claim | None:
    vertex = review.spec.vertex if review else None
    if vertex is None:
        return None
    named, delete = str(vertex.tensorboard or ""), vertex.deletion_policy == "Delete"
    return Claim(key.namespace, key.name, vertex.project or "", vertex.region or "", named, delete)


def _place(claim: Claim | None) -> Claim | None:
    return claim and replace(claim, delete=False)
