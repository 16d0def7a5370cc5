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
class InstanceRequest:
    """What a resource's effective `vertex` asks for. A policy's request for a namespace has no name."""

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
        # Calls to Google have their own threads, so that a slow one cannot hold up other blocking work.
        self._threads = ThreadPoolExecutor(4, "vertex")
        self._outcomes: dict[InstanceRequest, Outcome] = {}
        self._due_at: dict[InstanceRequest, float] = {}
        self._tasks: dict[InstanceRequest, asyncio.Task[None]] = {}

    async def reconcile(self, request: InstanceRequest, progress: Progress, save: AsyncSave) -> Outcome:
        """`save` must have stored its argument when it returns: that is what survives a kill."""
        if request.tensorboard:
            return await self._verify(request)
        outcome = self._refusal(request) or await self._step(Instances.ensure, request, progress, save)
        self._outcomes[_destination(request)] = outcome
        return outcome

    async def release(self, request: InstanceRequest, progress: Progress, save: AsyncSave) -> Outcome:
        """For a resource that is being deleted. Its finalizer may go once the outcome is ready."""
        self.forget(request.namespace, request.name)
        if not request.needs_finalizer or self._refusal(request):
            return Outcome(True, "Retained", "Nothing was deleted.", progress)
        outcome = await self._step(Instances.remove, request, progress, save)
        if not outcome.ready and outcome.progress == Progress():
            # Whatever kept us from creating an instance must not keep the resource from being deleted.
            return Outcome(True, "Deleted", "No instance was ever created.", progress)
        return outcome

    def forget(self, namespace: str, name: str) -> None:
        for request in [each for each in self._outcomes if (each.namespace, each.name) == (namespace, name)]:
            del self._outcomes[request]

    def tensorboard_for(self, settings: Settings) -> str:
        """The instance for a pod that checks in, or nothing yet. It never waits."""
        vertex = settings.vertex
        if vertex is None:
            return ""
        if vertex.tensorboard:
            return ids.instance(vertex.project, vertex.region, vertex.tensorboard)
        request = InstanceRequest(
            settings.identity.namespace, settings.resource, vertex.project, vertex.region
        )
        if (
            not request.name
            and request not in self._tasks
            and time.monotonic() >= self._due_at.get(request, 0)
        ):
            self._tasks[request] = asyncio.create_task(self._reconcile_for_policy(request))
        outcome = self._outcomes.get(request)
        return outcome.progress.tensorboard if outcome else ""

    def outcome_for(self, namespace: str) -> Outcome | None:
        """How the instance of a namespace's policy-covered pods stands; the worst, if there are several."""
        found = [
            outcome
            for request in self._due_at
            if request.namespace == namespace and (outcome := self._outcomes.get(request))
        ]
        return min(found, key=lambda outcome: outcome.ready, default=None)

    async def _reconcile_for_policy(self, request: InstanceRequest) -> None:
        """There is no status to save progress in. A duplicate that a kill leaves is found, and deleted."""

        async def in_memory_only(_: Progress) -> None:
            pass

        try:
            while True:
                previous = self._outcomes.get(request)
                progress = previous.progress if previous else Progress()
                outcome = await self.reconcile(request, progress, in_memory_only)
                self._due_at[request] = time.monotonic() + outcome.retry_seconds
                if not outcome.progress.operation:
                    break
                await asyncio.sleep(outcome.retry_seconds)
            if not outcome.ready:
                log.warning("No Vertex instance for namespace %s yet: %s", request.namespace, outcome.message)
        finally:
            del self._tasks[request]

    async def _verify(self, request: InstanceRequest) -> Outcome:
        name = ids.instance(request.project, request.region, request.tensorboard)
        if self._refusal(request):
            note = f"Using {name}. The controller does not look into projects outside google.allowedProjects."
            return Outcome(True, "Unverified", note, Progress(name))
        return await asyncio.wrap_future(self._threads.submit(self._instances(request).verify, name))

    async def _step(
        self,
        step: Callable[[Instances, Owner, Progress, Save], Outcome],
        request: InstanceRequest,
        progress: Progress,
        save: AsyncSave,
    ) -> Outcome:
        loop = asyncio.get_running_loop()

        async def saving(reached: Progress) -> None:
            await save(reached)

        def save_from_thread(reached: Progress) -> None:
            # The wait has a limit, or a loop that has stopped would keep this thread and the process alive.
            asyncio.run_coroutine_threadsafe(saving(reached), loop).result(timeout=30)

        owner = Owner(self._cluster_id, request.namespace, request.name)
        instances = self._instances(request)
        return await loop.run_in_executor(self._threads, step, instances, owner, progress, save_from_thread)

    def _instances(self, request: InstanceRequest) -> Instances:
        key = (request.project, request.region)
        if key not in self._locations:
            self._locations[key] = Instances(request.project, request.region, self._max_instances)
        return self._locations[key]

    def _refusal(self, request: InstanceRequest) -> Outcome | None:
        if not ids.is_region(request.region):
            note = f"{request.region!r} is not a Google Cloud region. Use a name such as us-central1."
            return Outcome(False, "InvalidRegion", note, Progress())
        if request.project not in self._allowed_projects:
            note = (
                f"The controller may not provision in {request.project}. Add it to the chart's "
                "google.allowedProjects, or name an existing instance in vertex.tensorboard."
            )
            return Outcome(False, "ProjectNotAllowed", note, Progress())
        return None


def _destination(request: InstanceRequest) -> InstanceRequest:
    """The part of a request that a pod's settings also have."""
    return InstanceRequest(request.namespace, request.name, request.project, request.region)
