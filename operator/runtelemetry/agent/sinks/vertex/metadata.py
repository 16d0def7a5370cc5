"""The entries that make runs appear on the console's Experiments page. TensorBoard works without them.

They have a quota of their own, and are written after the points so that a failure holds up nothing.
"""

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec

import grpc

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.sinks.vertex.catalog import Catalog
from runtelemetry.google_api import describe, is_passing
from runtelemetry.vertex import ids, messages, rpc
from runtelemetry.vertex.api import Api, request

P = ParamSpec("P")

TIMEOUT_SECONDS = 3
SECONDS_AT_A_TIME = 2
ATTEMPTS = 5
PAUSE_SECONDS = 60
_ARTIFACT_SUFFIX = "-tb-run"
_VERSION = "0.0.1"
_BACKING = "backing_tensorboard_resource"
_CONTEXT_ID = re.compile("[a-z0-9-]{4,}")


class Metadata:
    def __init__(self, api: Api, catalog: Catalog, context: Context) -> None:
        self._api, self._catalog, self._context = api, catalog, context
        self._instance, _, self._experiment_id = catalog.experiment.partition("/experiments/")
        self._location = self._instance.partition("/tensorboards/")[0]
        self._store = f"{self._location}/metadataStores/default"
        self._experiment = ""  # The name of its context, once that is known to be ours.
        self._contexts: dict[str, str] = {}  # The key is a run.
        self._finished: set[str] = set()
        self._to_send: deque[Callable[[], object]] = deque([self._open_experiment])
        self._paused_until = 0.0

    def catch_up(self, finished: bool) -> None:
        for run, name in self._catalog.runs.items():
            if run not in self._contexts:
                self._contexts[run] = ""
                self._to_send.append(partial(self._add_run, run, name))
            if finished and run not in self._finished:
                self._finished.add(run)
                ended = self._context.trainer_exit()
                self._to_send.append(
                    partial(self._set_state, run, "FAILED" if ended and ended.code else "COMPLETE")
                )
        if self._context.clock.now() >= self._paused_until:
            self._send_some()
        if finished and self._to_send:
            self._context.ledger.note(
                "The Experiments page may lack some runs, or show them as still running."
            )

    def _send_some(self) -> None:
        now = self._context.clock.now
        until, failures = now() + SECONDS_AT_A_TIME, 0
        while self._to_send and now() < until:
            try:
                self._to_send[0]()
            except grpc.RpcError as error:
                failures += 1
                if failures == ATTEMPTS or not is_passing(error) or now() > until:
                    self._paused_until = now() + PAUSE_SECONDS
                    self._context.ledger.note(
                        f"Runs may be missing from the Experiments page. {describe(error)}"
                    )
                    return
            else:
                self._to_send.popleft()
                failures = 0

    def _open_experiment(self) -> None:
        """Ids are unique in a project and region, so another instance's experiment may have ours."""
        described = {"experiment_deleted": False, _BACKING: self._instance}
        plain = self._experiment_id
        for context_id in (plain, ids.resource_id(f"{plain} {ids.last_part(self._instance)}")):
            if _CONTEXT_ID.fullmatch(context_id):
                name = f"{self._store}/contexts/{context_id}"
                is_new = self._create_context(context_id, plain, "system.Experiment", described)
                if is_new or self._backing_instance(name) == ids.last_part(self._instance):
                    break
        self._experiment = name

    def _backing_instance(self, name: str) -> str:
        found = self._api.send(rpc.get_context, request(rpc.get_context, name=name), TIMEOUT_SECONDS).metadata
        return ids.last_part(str(found[_BACKING])) if _BACKING in found else ""

    def _add_run(self, run: str, name: str) -> None:
        wanted = f"{ids.last_part(self._experiment)}-{ids.last_part(name)}"
        context_id = ids.resource_id(wanted, ids.MAX_ID - len(_ARTIFACT_SUFFIX))
        described = {"_params": {}, "_metrics": {}, "_state": "RUNNING"}
        context = self._contexts[run] = f"{self._store}/contexts/{context_id}"
        if not self._create_context(context_id, run, "system.ExperimentRun", described):
            self._set_state(run, "RUNNING")  # An earlier attempt has left it as failed or complete.
        artifact_id = context_id + _ARTIFACT_SUFFIX
        artifact: messages.ArtifactFields = {
            "uri": f"https://{ids.host(ids.last_part(self._location))}/v1/{name}",
            "schema_title": "google.VertexTensorboardRun",
            "schema_version": _VERSION,
            "state": "LIVE",
            "metadata": {"resourceName": name, "vertex_experiment_tracking": True},
        }
        self._send(rpc.create_artifact, parent=self._store, artifact_id=artifact_id, artifact=artifact)
        artifacts = [f"{self._store}/artifacts/{artifact_id}"]
        self._send(rpc.add_context_artifacts_and_executions, context=context, artifacts=artifacts)
        self._send(rpc.add_context_children, context=self._experiment, child_contexts=[context])

    def _set_state(self, run: str, state: str) -> None:
        context: messages.ContextFields = {"name": self._contexts[run], "metadata": {"_state": state}}
        self._send(rpc.update_context, context=context, update_mask={"paths": ["metadata._state"]})

    def _create_context(self, context_id: str, shown: str, schema: str, described: dict[str, Any]) -> bool:
        context: messages.ContextFields = {
            "display_name": shown[: ids.MAX_ID],
            "schema_title": schema,
            "schema_version": _VERSION,
            "metadata": described,
        }

        def create() -> bool:
            return self._send(rpc.create_context, parent=self._store, context_id=context_id, context=context)

        try:
            return create()
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.NOT_FOUND:
                raise
        # A project has no store until its first experiment.
        self._send(
            rpc.create_metadata_store, parent=self._location, metadata_store_id="default", metadata_store={}
        )
        return create()

    def _send(self, method: rpc.Method[P, None], /, *none: P.args, **fields: P.kwargs) -> bool:
        """False if what it would create is there already."""
        try:
            self._api.send(method, request(method, *none, **fields), TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.ALREADY_EXISTS:
                raise
            return False
        return True
