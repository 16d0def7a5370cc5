"""Sends event files to the run in MLflow, and keeps that run's status true."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.halving import send_by_halves
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.runner import Runner
from runtelemetry.agent.pipeline.stages import Batch, Receipt, Sink
from runtelemetry.agent.processors.summaries import thinning
from runtelemetry.agent.sinks.mlflow.batch import Metric, MetricBatch
from runtelemetry.agent.sources.events import EventSource
from runtelemetry.contract.reasons import Reason
from runtelemetry.errors import MissingError, RejectedError
from runtelemetry.mlflow import keys, shared_run
from runtelemetry.mlflow.client import Client
from runtelemetry.mlflow.status import PodStatus, Status

_MOST_IN_A_REQUEST = {"metrics": 1000, "params": 100}
_LONGEST_PARAM = 6000
_EXIT_SECONDS = 2
_LAST_SECONDS = 5  # With so little of the grace period left, the ending goes before the remaining points.


class MlflowSink(Sink):
    def __init__(self, context: Context) -> None:
        assert context.settings.mlflow
        self._context, self._url = context, context.settings.mlflow.tracking_uri
        self._client, self._run_id = Client(self._url), ""
        self._used = context.state.table("mlflow/run", str)  # The run that the positions refer to.
        started = context.state.table("mlflow/started", float)
        self._started = started.get() or context.clock.wall()
        started.put("", self._started)
        self._reported: object = None
        self._is_over = False
        processors = thinning(context, context.queue, context.settings.mlflow.interval)
        self._runner = Runner(context, EventSource(), self, processors)

    def flush(self) -> None:
        """The first call finds the run even with nothing to send, so that a wrong address shows at once."""
        draining = self._context.stop.draining
        try:
            if not self._run_id or draining:
                self._connect()
            # A failure is told at once. FINISHED comes last, so whoever waits for it finds all the points.
            self._report()
            self._runner.flush()
            if draining:
                self._end()
        except (MissingError, RejectedError):  # The run was deleted.
            self._run_id = ""
            raise

    def batch(self, partition: str) -> Batch:
        return MetricBatch(self._context.settings.identity, self._write)

    def _connect(self) -> None:
        context = self._context
        wait = (lambda _: None) if context.stop.draining else context.stop.sleep
        info = shared_run.find(
            self._client, context.settings, context.clock.wall(), wait, context.ledger.note
        )
        if (used := self._used.get()) and used != info["run_id"]:
            context.ledger.note("The run was deleted in MLflow, so everything is being sent again.")
            context.queue.send_again(lambda _: True)
            self._reported = None
        self._run_id = info["run_id"]
        self._used.put("", self._run_id)
        context.ledger.locate(f"{self._url}/#/experiments/{info['experiment_id']}/runs/{self._run_id}")

    def _end(self) -> None:
        """Without a relay, the trainer's exit code comes from the controller, a moment after the end."""
        context = self._context
        due = min(context.clock.now() + _EXIT_SECONDS, context.stop.deadline - 1)
        while context.settings.controller and not context.trainer_exit() and context.clock.now() < due:
            context.stop.sleep(0.05)
        self._is_over = True
        self._report()

    def _report(self) -> None:
        context, settings = self._context, self._context.settings
        if (news := self._status()) == self._reported:
            return
        (state, ended), identity = news, settings.identity
        if state != "RUNNING" and not ended:
            ended = context.clock.wall()
            context.ledger.note(f"The trainer's exit code is not known, so MLflow was told {state}.")
        rank = "" if identity.rank == identity.pod else str(identity.rank)
        workload = settings.workload.uid[:8] if settings.workload else ""
        pod = PodStatus(state, self._started, ended, rank, identity.attempt, workload)
        context.ledger.sent(size=shared_run.report(self._client, self._run_id, settings, pod))
        self._reported = news

    def _status(self) -> tuple[Status, float]:
        """With the time of the ending, where that is known. Success waits until the last points are in."""
        if (ending := self._context.trainer_exit()) and (ending.stopped or ending.code):
            return "KILLED" if ending.stopped else "FAILED", ending.at
        if not self._is_over:
            return "RUNNING", 0
        if ending:
            return "FINISHED", ending.at
        # A relay that left no word was killed together with its trainer. With no relay, nobody can tell.
        settings = self._context.settings
        had_relay = settings.console and Path(settings.console_dir, settings.container).is_dir()
        return "KILLED" if had_relay else "FINISHED", 0

    def _write(self, batch: MetricBatch) -> None:
        receipt, ledger = batch.receipt, self._context.ledger

        def lose(item: Any, error: RejectedError) -> None:
            key = item.key if isinstance(item, Metric) else item["key"]
            receipt.lost.append(omission(Reason.REJECTED, f"{key}: {error}"))

        def keep_beside(param: dict[str, str], _: RejectedError) -> None:
            key = keys.marked(param["key"], param["value"])
            ledger.note("MLflow lets no param change, so a later value has a hash after its name.")
            self._send("params", [param | {"key": key}], receipt, lose)

        if any(len(value) > _LONGEST_PARAM for _, value in batch.params):
            ledger.note(f"MLflow keeps only the first {_LONGEST_PARAM} characters of a param.")
        params = [{"key": key, "value": value[:_LONGEST_PARAM]} for key, value in dict.fromkeys(batch.params)]
        self._send("params", params, receipt, keep_beside)
        self._send("metrics", batch.metrics, receipt, lose)
        receipt.last_step = max((each.step for each in batch.metrics), default=None)

    def _send(
        self, kind: str, items: list[Any], receipt: Receipt, give_up: Callable[[Any, RejectedError], None]
    ) -> None:
        context = self._context

        def send(part: list[Any]) -> None:
            context.working()
            if context.stop.deadline - context.clock.now() < _LAST_SECONDS and context.trainer_exit():
                self._end()
            body = msgspec.json.encode({"run_id": self._run_id, kind: part})
            try:
                self._client.post_encoded("runs/log-batch", body)
            except RejectedError:  # A deleted run gives the same error as bad data.
                info = self._client.get("runs/get", run_id=self._run_id)["run"]["info"]
                if info.get("lifecycle_stage") == "deleted":
                    raise MissingError("the run was deleted in MLflow") from None
                raise
            receipt.items, receipt.size = receipt.items + len(part), receipt.size + len(body)

        most = _MOST_IN_A_REQUEST[kind]
        for start in range(0, len(items), most):
            send_by_halves(items[start : start + most], send, give_up)
