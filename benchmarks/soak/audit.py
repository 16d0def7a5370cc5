"""Compares what arrived with what the trainer wrote."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from unittest import mock

import msgspec
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from benchmarks.harness import Row
from benchmarks.soak import trainer
from dev.node.team import TRAINER, Team, agent_ending
from dev.processes import wait_for
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.stores import layout
from testkit.containers import statuses
from testkit.fakes.cloud_logging import FakeCloudLogging, payload_of
from testkit.fakes.vertex import FakeVertex

_SINKS = {"events", "artifacts", "console", "vertex", "cloudLogging"}


def compared(work: str, unit: str, written: Iterable, arrived: Iterable) -> Row:
    written, arrived = Counter(written), Counter(arrived)
    lost, extra = written - arrived, arrived - written
    faults = [
        f"{items.total():,} {fault}, such as {next(iter(items))!r:.100}"
        for fault, items in (("lost", lost), ("repeated or changed", extra))
        if items
    ]
    target = f"each of {written.total():,} once"
    return Row(work, arrived.total(), unit, target=target, met=not faults, note="; ".join(faults))


def ended_run(team: Team, job: str) -> dict:
    """The run's status, once the controller has seen its end."""

    def ended() -> list[dict]:
        return [run for run in team.status().get("runs", ()) if run["name"] == job and "endedAt" in run]

    return wait_for(ended, f"the status of {job} to show its end", timeout=420)[0]


@dataclass
class Audit:
    """Of one Job whose trainer has succeeded."""

    team: Team
    vertex: FakeVertex
    cloud_logging: FakeCloudLogging
    job: str

    def __post_init__(self) -> None:
        (self._pod,) = self.team.pods(self.job)
        (status,) = statuses([self._pod], TRAINER)
        self._steps = range(int(status["state"]["terminated"]["message"]))
        self._folder = f"{self.team.namespace}/{self.team.folder(self.job)}/rank-0/"
        self._keys = sorted(self.team.minio.sizes(self.team.bucket, self._folder))

    def rows(self) -> Iterator[Row]:
        yield from self.deliveries()
        yield self._accounts()

    def deliveries(self) -> Iterator[Row]:
        points = [(tag, step, trainer.value(step, tag)) for tag in trainer.TAGS for step in self._steps]
        yield compared(f"{self.job}: in TensorBoard's reader", "points", points, self._stored_points())
        yield compared(f"{self.job}: in the Vertex fake", "points", points, self._vertex_points())
        entries = (frozenset(trainer.entry(step).items()) for step in self._steps)
        yield compared(f"{self.job}: in the Cloud Logging fake", "entries", entries, self._log_entries())
        yield compared(f"{self.job}: artifacts, byte for byte", "files", self._files(), self._artifacts())
        lines = enumerate(map(trainer.console_line, self._steps))
        yield compared(f"{self.job}: in the console archive, in order", "lines", lines, self._console())

    def _read(self, key: str) -> bytes:
        return self.team.minio.read(self.team.bucket, key)

    def _stored_points(self) -> Iterator[tuple]:
        url = f"s3://{self.team.bucket}/{self._folder}"
        with mock.patch.dict(os.environ, self.team.minio.environment):
            # Purging would hide a repeat, by taking it for a restart from a checkpoint.
            reader = EventAccumulator(url, size_guidance={"tensors": 0}, purge_orphaned_data=False).Reload()
        for tag in reader.Tags()["tensors"]:
            for point in reader.Tensors(tag):
                yield tag, point.step, make_ndarray(point.tensor_proto).item()

    def _vertex_points(self) -> Iterator[tuple]:
        for (run, tag), values in self.vertex.scalars(self.job).items():
            if not run.endswith("console"):  # These are the curves that were made of its lines.
                yield from ((tag, step, value) for step, value in values.items())

    def _log_entries(self) -> Iterator[frozenset]:
        ours = (each for each in self.cloud_logging.entries() if each.labels["run_name"] == self.job)
        return (frozenset(payload_of(each).items()) for each in ours)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        snapshots = trainer.snapshot_names(len(self._steps))
        yield from ((name, trainer.snapshot(step)) for step, name in snapshots.items())
        yield trainer.LATEST, trainer.log_line(max(snapshots))
        yield trainer.LOG, b"".join(map(trainer.log_line, self._steps))

    def _artifacts(self) -> Iterator[tuple[str, bytes]]:
        for key in self._keys:
            name = key.removeprefix(self._folder)
            if "tfevents" not in name and not name.startswith(layout.OURS):
                yield name, self._read(key)

    def _console(self) -> Iterable[tuple[int, str]]:
        pieces = (self._read(key) for key in self._keys if f"/console/{TRAINER}/" in key)
        return enumerate(b"".join(pieces).decode().splitlines(keepends=True))

    def _accounts(self) -> Row:
        run = ended_run(self.team, self.job)
        stored = next((self._read(key) for key in self._keys if layout.is_record(key)), b"")
        faults = {
            "the termination message": self._record_fault(agent_ending(self._pod).get("message", "")),
            "the stored record": self._record_fault(stored),
            "the status": run["state"] != "Complete" and json.dumps(run),
        }
        wrong = [f"{account}: {fault}" for account, fault in faults.items() if fault]
        return Row(
            f"{self.job}: accounts that say that all arrived",
            len(faults) - len(wrong),
            "accounts",
            target=", ".join(faults),
            met=not wrong,
            note="; ".join(wrong),
        )

    def _record_fault(self, text: str | bytes) -> str:
        if not text:
            return "there is none"
        record = msgspec.json.decode(text, type=DeliveryRecord)
        whole = {name for name, sink in record.sinks.items() if sink.whole and sink.state == "ok"}
        if record.final and whole == _SINKS:
            last_steps = {record.sinks[name].last_step for name in ("events", "vertex")}
            if last_steps == {self._steps[-1]}:
                return ""
        return msgspec.json.encode(record).decode()
