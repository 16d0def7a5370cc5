"""Which instance a pod writes to: the one it was told, or without a controller, one that it provisions."""

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.contract.settings import Vertex
from runtelemetry.errors import ServiceError
from runtelemetry.vertex import ids
from runtelemetry.vertex.provisioning import POLL_SECONDS, Instances, Owner, Progress

PROVISIONING = "vertex/provisioning"
PATIENCE_SECONDS = 60  # Waiting for longer than this is a failure, though the wait goes on.


class InstanceFinder:
    def __init__(self, context: Context, vertex: Vertex) -> None:
        self._context, self._vertex = context, vertex
        self._instances = Instances(vertex.project, vertex.region)
        self._provisioned = ""
        self._next_look = 0.0
        self._waiting_since: float | None = None

    def known(self, last_used: str) -> str:
        """The instance's full name, as far as it can be had without a request."""
        vertex = self._vertex
        if vertex.tensorboard:
            return ids.instance(vertex.project, vertex.region, vertex.tensorboard)
        if self._context.settings.controller:
            return self._context.reply().tensorboard or last_used
        return self._provisioned or last_used

    def find(self, last_used: str) -> str:
        """The instance's full name, or nothing yet."""
        if self._vertex.tensorboard or self._context.settings.controller:
            found = self.known(last_used)
        else:
            found = self._provisioned or self._provision()
        if found:
            self._waiting_since = None
        else:
            self._keep_waiting()
        return found

    def doubt(self) -> None:
        """Something was not found, and it may be the instance."""
        self._provisioned = ""
        self._instances = Instances(self._vertex.project, self._vertex.region)

    def _provision(self) -> str:
        if self._context.clock.now() < self._next_look:
            return ""
        settings, saved = self._context.settings, self._context.state.table(PROVISIONING, Progress)
        owner = Owner("", settings.identity.namespace, settings.resource)

        def save(progress: Progress) -> None:
            saved.put("", progress)
            self._context.state.save()

        outcome = self._instances.ensure(owner, saved.get() or Progress(), save)
        save(outcome.progress)
        if outcome.ready:
            self._provisioned = outcome.progress.tensorboard
        elif outcome.retry_seconds > 2 * POLL_SECONDS:
            raise ServiceError(outcome.message)
        else:
            self._next_look = self._context.clock.now() + outcome.retry_seconds
        return self._provisioned

    def _keep_waiting(self) -> None:
        self._waiting_since = self._waiting_since or self._context.clock.now()
        if self._context.clock.now() - self._waiting_since > PATIENCE_SECONDS:
            raise ServiceError("there is no instance yet; in a cluster, see the VertexReady condition")
        self._context.ledger.progressed()
