"""Prometheus metrics: the controller's own, and the agents', from their check-ins."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from runtelemetry.api.status import Summary
from runtelemetry.contract import arithmetic
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import DeliveryRecord, SinkRecord
from runtelemetry.controller.runs.pods import Pod
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.policy.destinations import DESTINATIONS

MOST_NAMESPACES = 200
# An agent of another release may report sinks and reasons that this one does not know.
MOST_UNKNOWN_SINKS = 8
MOST_UNKNOWN_REASONS = 20
# The label is not "namespace", since Prometheus gives that name to the controller's own.
_SINK_LABELS = ("run_namespace", "sink")
MOST_RUNS = 2000
_RUN_LABELS = ("run_namespace", "run", "run_id")
_OF_RUN: dict[str, tuple[str, Callable[[Summary], float | str | None]]] = {
    "step": ("The furthest step.", lambda run: run.step),
    "total_steps": ("The last step to come.", lambda run: run.total_steps),
    "seconds_left": ("The time to the last step.", lambda run: run.seconds_left),
    "loss": ("The latest training loss.", lambda run: run.metrics.get(run.loss_tag)),
    "goodput": ("The share of elapsed time spent on steps that were kept.", lambda run: run.goodput),
    "shown_bytes": (
        "What its relays have let into containers' logs.",
        lambda run: run.usage.shown_bytes or None,
    ),
    "lost_bytes": (
        "What it has lost. The series exists only for a run that has lost data or a pod's last word.",
        lambda run: (
            sum(loss.bytes for sink in run.sinks for loss in sink.dropped) if run.has_lost_data else None
        ),
    ),
}
_HELD = {
    "added_millicores": "The CPU that agents request.",
    "added_memory_bytes": "The memory that agents request.",
    "vertex_requests_per_minute": "The share of Vertex quota that is leased.",
    "logging_bytes_per_minute": "The share of Cloud Logging quota that is leased.",
}


class _Vocabulary:
    """A label's known values, and the first few others. The rest share one value."""

    def __init__(self, most_others: int, known: Iterable[str] = ()) -> None:
        self._known = set(known)
        self._size = len(self._known) + most_others

    def __getitem__(self, value: str) -> str:
        if len(self._known) < self._size:
            self._known.add(value)
        return value if value in self._known else "_other"


class Metrics(Collector):
    def __init__(self, cluster: Cluster, registry: CollectorRegistry) -> None:
        self._cluster = cluster
        self._namespaces = _Vocabulary(MOST_NAMESPACES)
        self._classes = _Vocabulary(MOST_UNKNOWN_REASONS)
        self._reasons = _Vocabulary(MOST_UNKNOWN_REASONS, Reason)
        self._sinks = _Vocabulary(MOST_UNKNOWN_SINKS, (sink for each in DESTINATIONS for sink in each.sinks))

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"runtelemetry_{name}", meaning, labels, registry=registry)

        self.check_ins = counter("check_ins", "Check-ins, by the HTTP status of the answer.", "code")
        self.status_writes = counter("status_writes", "Writes of status: written or failed.", "outcome")
        self.events = counter("events", "Kubernetes Events: posted or dropped.", "outcome")
        self._per_sink = (
            counter("sent_bytes", "Bytes that agents delivered.", *_SINK_LABELS),
            counter("sent_items", "Items that agents delivered.", *_SINK_LABELS),
            counter("delivery_errors", "Failed attempts to deliver.", *_SINK_LABELS),
            counter("dropped_items", "Items that agents lost.", *_SINK_LABELS),
            counter("dropped_bytes", "Bytes that agents lost.", *_SINK_LABELS),
        )
        self._series = cache(lambda *labels: [each.labels(*labels) for each in self._per_sink])
        self._usage = {
            "requests": counter(
                "store_requests", "Requests that agents made to object stores.", "run_namespace"
            ),
            "printed_bytes": counter("console_printed_bytes", "What relays were given.", "run_namespace"),
            "shown_bytes": counter(
                "console_shown_bytes", "What relays let into containers' logs.", "run_namespace"
            ),
        }
        self._drops = counter("drops", "Items that agents lost, by cause.", "sink", "reason")
        # A series that is born above zero shows no increase.
        self.status_writes.labels("failed")
        self.events.labels("dropped")
        registry.register(self)

    def count_record(self, pod: Pod, previous: DeliveryRecord | None) -> None:
        assert pod.record
        if not (previous and previous.sinks) and (pod.agent_started_at or pod.record.started_at) < int(
            self._cluster.started_at
        ):
            return  # An earlier controller counted most of this record, so it is only the baseline.
        for name, counter in self._usage.items():
            new_use = getattr(pod.record, name) - getattr(previous, name, 0)
            counter.labels(self._namespaces[pod.namespace]).inc(max(new_use, 0))
        earlier = _settled(previous) if previous else {}
        for name, sink in _settled(pod.record).items():
            new = arithmetic.subtract(sink, earlier.get(name, SinkRecord()))
            dropped = sum(each.count for each in new.dropped), sum(each.bytes for each in new.dropped)
            amounts = new.sent_bytes, new.sent_items, new.errors, *dropped
            for series, amount in zip(
                self._series(self._namespaces[pod.namespace], self._sinks[name]), amounts, strict=True
            ):
                series.inc(amount)
            for each in new.dropped:
                self._drops.labels(self._sinks[name], self._reasons[each.reason]).inc(each.count)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        moment = self._cluster.moment()
        pods: collections.Counter[tuple[str, ...]] = collections.Counter()
        sinks: collections.defaultdict[tuple[str, ...], list[SinkRecord]] = collections.defaultdict(list)
        for pod in list(self._cluster.pods.values()):
            if pod.settings:
                namespace = self._namespaces[pod.namespace]
                pods.update((namespace, state) for state in pod.counted_as(moment) if state != "total")
                for name, sink in pod.sinks.items() if pod.outcome == "running" else ():
                    sinks[namespace, self._sinks[name]].append(sink)
        objects: collections.Counter[tuple[str, ...]] = collections.Counter()
        uninjected: collections.Counter[tuple[str, ...]] = collections.Counter()
        violations: collections.Counter[tuple[str, ...]] = collections.Counter()
        for tracked in list(self._cluster.tracked.values()):
            if tracked.stored:
                ready = (each.status for each in tracked.reported.conditions if each.type == "Ready")
                objects[tracked.key.kind, next(ready, "Unknown")] += 1
                for each in tracked.unlabelled.violations:
                    violations[tracked.key.name, str(each.refused).lower()] += 1
                uninjected[(tracked.key.kind,)] += tracked.reported.uninjected.count
        yield _gauge(
            "pods", "Injected pods. A pod can be in several states.", ("run_namespace", "state"), pods
        )
        yield _gauge("resources", "Our two kinds, by their Ready condition.", ("kind", "ready"), objects)
        yield _gauge(
            "uninjected_pods", "Pods that missed injection, by what covers them.", ("kind",), uninjected
        )
        yield _gauge("violations", "Workloads that break a policy.", ("policy", "refused"), violations)
        paused: dict[tuple[str, ...], float] = {
            (self._namespaces[name], pause.reason): 1 for name, pause in self._cluster.pauses.items()
        }
        yield _gauge(
            "injection_paused", "1 where our image could not start.", ("run_namespace", "reason"), paused
        )
        lag = {labels: max(sink.lag_seconds for sink in group) for labels, group in sinks.items()}
        yield _gauge("lag_seconds", "How long the oldest pending data has waited.", _SINK_LABELS, lag)
        pending = {labels: sum(sink.pending_bytes for sink in group) for labels, group in sinks.items()}
        yield _gauge("pending_bytes", "Bytes that running pods have yet to deliver.", _SINK_LABELS, pending)
        failing = {labels: sum(sink.state == "failing" for sink in group) for labels, group in sinks.items()}
        yield _gauge("failing_pods", "Running pods whose sink is failing.", _SINK_LABELS, failing)
        yield from self._of_runs(
            [run.last for run in list(self._cluster.runs.values()) if run.last and run.pods]
        )

    def _of_runs(self, runs: list[Summary]) -> Iterator[GaugeMetricFamily]:
        """A run has its own series for as long as it has pods. Those under way come first."""
        runs.sort(key=lambda run: (run.ended_at is not None, run.key))
        for name, meaning in _HELD.items():
            held: collections.Counter[tuple[str, ...]] = collections.Counter()
            for run in runs:
                held[(self._namespaces[run.namespace],)] += getattr(run.usage, name)
            yield _gauge(name, meaning, ("run_namespace",), held)
        del runs[MOST_RUNS:]
        for name, (meaning, read) in _OF_RUN.items():
            values = ((run.key, read(run)) for run in runs if run.ended_at is None or name.endswith("_bytes"))
            yield _gauge(
                f"run_{name}",
                meaning,
                _RUN_LABELS,
                {key: float(value) for key, value in values if value is not None},
            )
        states: dict[tuple[str, ...], float] = {
            (*run.key, state): 1
            for run in runs
            for state in {run.health, *(each.type for each in run.conditions if each.status == "True")}
            if state
        }
        yield _gauge("run_health", "1 for each verdict that holds.", (*_RUN_LABELS, "health"), states)
        failed: dict[tuple[str, ...], float] = {
            (*run.key, self._classes[run.failure.kind]): 1
            for run in runs
            if run.state == "Failed" and run.failure
        }
        yield _gauge("run_failed", "1 for a failed run that still has pods.", (*_RUN_LABELS, "class"), failed)


def _settled(record: DeliveryRecord) -> arithmetic.Sinks:
    return (
        {name: arithmetic.closed(sink) for name, sink in record.sinks.items()}
        if record.final
        else record.sinks
    )


def _gauge(
    name: str, meaning: str, labels: tuple[str, ...], values: Mapping[tuple[str, ...], float]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"runtelemetry_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
