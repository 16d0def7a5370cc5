"""The entries that make runs appear on the console's Experiments page. TensorBoard works without them.

They have a quota of their own, and are written after the points so that a failure holds up nothing.
"""

from collections import deque
from typing import Any

import grpc

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.sinks.vertex.catalog import Catalog
from runtelemetry.google_api import describe, is_passing
from runtelemetry.vertex import ids
from runtelemetry.vertex.api import Api, request

TIMEOUT_SECONDS = 3
SECONDS_AT_A_TIME = 2
ATTEMPTS = 5
PAUSE_SECONDS = 60
_ARTIFACT_SUFFIX = "-tb-run"
_VERSION = "0.0.1"


class Metadata:
    def __init__(self, api: Api, catalog: Catalog, context: Context) -> None:
        self._api, self._catalog, self._ledger, self._now = api, catalog, context.ledger, context.clock.now
        instance, _, self._experiment_id = catalog.experiment.partition("/experiments/")
        self._location = instance.partition("/tensorboards/")[0]
        self._store = f"{self._location}/metadataStores/default"
        self._contexts: dict[str, str] = {}  # by run
        self._finished: set[str] = set()
        self._to_send: deque[tuple[str, Any]] = deque()
        self._paused_until = 0.0
        described = {"experiment_deleted": False, "backing_tensorboard_resource": instance}
        self._experiment = self._add_context(
            self._experiment_id, self._experiment_id, "system.Experiment", described
        )

    def catch_up(self, finished: bool) -> None:
        for run, name in self._catalog.runs.items():
            if run not in self._contexts:
                self._add_run(run, name)
            if finished and run not in self._finished:
                self._finished.add(run)
                context = {"name": self._contexts[run], "metadata": {"_state": "COMPLETE"}}
                self._add("UpdateContext", context=context, update_mask={"paths": ["metadata._state"]})
        if self._now() >= self._paused_until:
            self._send_some()
        if finished and self._to_send:
            self._ledger.note("The Experiments page may lack some runs, or show them as still running.")

    def _send_some(self) -> None:
        until, failures = self._now() + SECONDS_AT_A_TIME, 0
        while self._to_send and self._now() < until:
            try:
                self._send(*self._to_send[0])
            except grpc.RpcError as error:
                failures += 1
                if failures == ATTEMPTS or not is_passing(error) or self._now() > until:
                    self._paused_until = self._now() + PAUSE_SECONDS
                    self._ledger.note(f"Runs may be missing from the Experiments page. {describe(error)}")
                    return
            else:
                self._to_send.popleft()
                failures = 0

    def _send(self, method: str, body: Any) -> None:
        try:
            self._create_or_keep(method, body)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.NOT_FOUND:
                raise
            # A project has no store until its first experiment.
            store = request("CreateMetadataStore", parent=self._location, metadata_store_id="default")
            store.metadata_store.SetInParent()
            self._create_or_keep("CreateMetadataStore", store)
            self._create_or_keep(method, body)

    def _create_or_keep(self, method: str, body: Any) -> None:
        try:
            self._api.send(method, body, TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.ALREADY_EXISTS:
                raise

    def _add_run(self, run: str, name: str) -> None:
        wanted = f"{self._experiment_id}-{ids.last_part(name)}"
        context_id = ids.resource_id(wanted, ids.MAX_ID - len(_ARTIFACT_SUFFIX))
        described = {"_params": {}, "_metrics": {}, "_state": "RUNNING"}
        context = self._contexts[run] = self._add_context(context_id, run, "system.ExperimentRun", described)
        artifact_id = context_id + _ARTIFACT_SUFFIX
        artifact = {
            "uri": f"https://{ids.host(ids.last_part(self._location))}/v1/{name}",
            "schema_title": "google.VertexTensorboardRun",
            "schema_version": _VERSION,
            "state": "LIVE",
            "metadata": {"resourceName": name, "vertex_experiment_tracking": True},
        }
        self._add("CreateArtifact", parent=self._store, artifact_id=artifact_id, artifact=artifact)
        artifacts = [f"{self._store}/artifacts/{artifact_id}"]
        self._add("AddContextArtifactsAndExecutions", context=context, artifacts=artifacts)
        self._add("AddContextChildren", context=self._experiment, child_contexts=[context])

    def _add_context(self, context_id: str, shown: str, schema: str, described: dict[str, Any]) -> str:
        context = {
            "display_name": shown[: ids.MAX_ID],
            "schema_title": schema,
            "schema_version": _VERSION,
            "metadata": described,
        }
        self._add("CreateContext", parent=self._store, context_id=context_id, context=context)
        return f"{self._store}/contexts/{context_id}"

    def _add(self, method: str, /, **fields: Any) -> None:
        self._to_send.append((method, request(method, **fields)))
