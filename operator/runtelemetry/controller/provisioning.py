"""Which instances the controller may provision, and which one each pod is told to write to."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from runtelemetry.contract.names import GROUP
from runtelemetry.contract.settings import Settings
from runtelemetry.vertex import ids
from runtelemetry.vertex.provisioning import Instances, Outcome, Owner, Progress, Save

FINALIZER = f"{GROUP}/vertex"

AsyncSave = Callable[[Progress], Awaitable[None]]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    """What a resource's effective `vertex` asks for. A policy's claim for a namespace has no name."""

    namespace: str
    name: str
    project: str
    region: str
    tensorboard: str = ""
    delete: bool = False

    @property
    def needs_finalizer(self) -> bool:
        return self.delete and not self.tensorboard


class Provisioning:
    def __init__(self, *, cluster_id: str, allowed_projects: Iterable[str], max_instances: int) -> None:
        self._cluster_id = cluster_id
        self._allowed_projects = frozenset(allowed_projects)
        self._max_instances = max_instances
        self._locations: dict[tuple[str, str], Instances] = {}
        # Threads of their own, so that a slow Google cannot hold up the loop's other blocking work.
        self._threads = ThreadPoolExecutor(4, "vertex")
        self._outcomes: dict[Claim, Outcome] = {}
        self._due_at: dict[Claim, float] = {}
        self._tasks: dict[Claim, asyncio.Task[None]] = {}

    async def reconcile(self, claim: Claim, progress: Progress, save: AsyncSave) -> Outcome:
        """`save` must have stored its argument when it returns: that is what survives a kill."""
        if claim.tensorboard:
            return await self._verify(claim)
        outcome = self._refusal(claim) or await self._step(Instances.ensure, claim, progress, save)
        self._outcomes[_destination(claim)] = outcome
        return outcome

    async def release(self, claim: Claim, progress: Progress, save: AsyncSave) -> Outcome:
        """For a resource that is being deleted. Its finalizer may go once the outcome is ready."""
        self.forget(claim.namespace, claim.name)
        if not claim.needs_finalizer or self._refusal(claim):
            return Outcome(True, "Retained", "Nothing was deleted.", progress)
        outcome = await self._step(Instances.remove, claim, progress, save)
        if not outcome.ready and outcome.progress == Progress():
            # Whatever kept us from creating an instance must not keep the resource from being deleted.
            return Outcome(True, "Deleted", "No instance was ever created.", progress)
        return outcome

    def forget(self, namespace: str, name: str) -> None:
        for claim in [each for each in self._outcomes if (each.namespace, each.name) == (namespace, name)]:
            del self._outcomes[claim]

    def tensorboard_for(self, settings: Settings) -> str:
        """The instance for a pod that checks in, or nothing yet. It never waits."""
        vertex = settings.vertex
        if vertex is None:
            return ""
        if vertex.tensorboard:
            return ids.instance(vertex.project, vertex.region, vertex.tensorboard)
        claim = Claim(settings.identity.namespace, settings.resource, vertex.project, vertex.region)
        if not claim.name and claim not in self._tasks and time.monotonic() >= self._due_at.get(claim, 0):
            self._tasks[claim] = asyncio.create_task(self._reconcile_for_policy(claim))
        outcome = self._outcomes.get(claim)
        return outcome.progress.tensorboard if outcome else ""

    def outcome_for(self, namespace: str) -> Outcome | None:
        """How the instance of a namespace's policy-covered pods stands; the worst, if there are several."""
        found = [
            outcome
            for claim in self._due_at
            if claim.namespace == namespace and (outcome := self._outcomes.get(claim))
        ]
        return min(found, key=lambda outcome: outcome.ready, default=None)

    async def _reconcile_for_policy(self, claim: Claim) -> None:
        """There is no status to save progress in. A duplicate that a kill leaves is found, and deleted."""

        async def in_memory_only(_: Progress) -> None:
            pass

        try:
            while True:
                previous = self._outcomes.get(claim)
                progress = previous.progress if previous else Progress()
                outcome = await self.reconcile(claim, progress, in_memory_only)
                self._due_at[claim] = time.monotonic() + outcome.retry_seconds
                if not outcome.progress.operation:
                    break
                await asyncio.sleep(outcome.retry_seconds)
            if not outcome.ready:
                log.warning("No Vertex instance for namespace %s yet: %s", claim.namespace, outcome.message)
        finally:
            del self._tasks[claim]

    async def _verify(self, claim: Claim) -> Outcome:
        name = ids.instance(claim.project, claim.region, claim.tensorboard)
        if self._refusal(claim):
            note = f"Using {name}. The controller does not look into projects outside google.allowedProjects."
            return Outcome(True, "Unverified", note, Progress(name))
        return await asyncio.wrap_future(self._threads.submit(self._instances(claim).verify, name))

    async def _step(
        self,
        step: Callable[[Instances, Owner, Progress, Save], Outcome],
        claim: Claim,
        progress: Progress,
        save: AsyncSave,
    ) -> Outcome:
        loop = asyncio.get_running_loop()

        async def saving(reached: Progress) -> None:
            await save(reached)

        def save_from_thread(reached: Progress) -> None:
            # With a time limit, or a loop that has stopped would keep this thread and the process alive.
            asyncio.run_coroutine_threadsafe(saving(reached), loop).result(timeout=30)

        owner = Owner(self._cluster_id, claim.namespace, claim.name)
        instances = self._instances(claim)
        return await loop.run_in_executor(self._threads, step, instances, owner, progress, save_from_thread)

    def _instances(self, claim: Claim) -> Instances:
        key = (claim.project, claim.region)
        if key not in self._locations:
            self._locations[key] = Instances(claim.project, claim.region, self._max_instances)
        return self._locations[key]

    def _refusal(self, claim: Claim) -> Outcome | None:
        if not ids.is_region(claim.region):
            note = f"{claim.region!r} is not a Google Cloud region. Use a name such as us-central1."
            return Outcome(False, "InvalidRegion", note, Progress())
        if claim.project not in self._allowed_projects:
            note = (
                f"The controller may not provision in {claim.project}. Add it to the chart's "
                "google.allowedProjects, or name an existing instance in vertex.tensorboard."
            )
            return Outcome(False, "ProjectNotAllowed", note, Progress())
        return None


def _destination(claim: Claim) -> Claim:
    """The part of a claim that a pod's settings also have."""
    return Claim(claim.namespace, claim.name, claim.project, claim.region)
