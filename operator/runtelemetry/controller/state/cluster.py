"""What the controller knows of the cluster. Everything here is synchronous and in memory."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from runtelemetry.api.base import labelled_at
from runtelemetry.api.policy import ClusterTelemetryPolicy, Quota
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.api.status import RunKey, Summary
from runtelemetry.api.values import quantity
from runtelemetry.contract.admission import Pause
from runtelemetry.contract.checkin import LiveLimits
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.controller.runs.kubelet import Body, termination_records
from runtelemetry.controller.runs.pods import Moment, Pod, read_pod
from runtelemetry.controller.runs.run import Run
from runtelemetry.controller.state.resources import Key, Tracked, key_of
from runtelemetry.policy import scope
from runtelemetry.policy.limits import live_limits
from runtelemetry.quota.allocator import Allocator
from runtelemetry.runs.lives import Stop

# A pod that is deleted by force is gone from the API before its agent has made the last check-in.
LINGER_SECONDS = 90


class _Budget(NamedTuple):
    """A policy's quota, in numbers."""

    project: str
    region: str | None
    vertex_requests_per_minute: float | None
    logging_bytes_per_minute: float | None

    @classmethod
    def of(cls, quota: Quota) -> "_Budget":
        amounts = (quota.vertex_requests_per_minute, quota.logging_bytes_per_minute)
        requests, size = (None if each is None else float(quantity(each)) for each in amounts)
        return cls(quota.project, quota.region, requests, size)


class Cluster:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self.started_at = clock()
        self.pods: dict[str, Pod] = {}
        self.tracked: dict[Key, Tracked] = {}
        self.runs: defaultdict[RunKey, Run] = defaultdict(Run)
        self.urgent_runs: set[RunKey] = set()  # Their TrainingRuns should be written soon.
        self.namespace_labels: dict[str, dict[str, str]] = {}
        self.namespace_labelled_at: dict[str, dict[str, float]] = {}
        self.policies: list[ClusterTelemetryPolicy] = []
        self.allocator = Allocator()
        self.pauses: dict[str, Pause] = {}  # by namespace
        self.on_new_pod: Callable[[Pod], None] = lambda pod: None
        self.on_record: Callable[[Pod, DeliveryRecord | None], None] = lambda pod, previous: None
        self._deleted: deque[Pod] = deque()
        self._limits: dict[tuple[str, ...], LiveLimits] = {}

    def moment(self) -> Moment:
        now = self._clock()
        return Moment(now, now - self.started_at)

    def see_namespace(self, body: Body) -> None:
        name, labels = body["metadata"]["name"], body["metadata"].get("labels", {})
        self.namespace_labelled_at[name] = labelled_at(body["metadata"])
        if labels != self.namespace_labels.get(name):
            self.namespace_labels[name] = labels
            for tracked in self.tracked.values():
                tracked.is_urgent |= tracked.key.namespace == name

    def lose_namespace(self, name: str) -> None:
        self.namespace_labels.pop(name, None)
        self.namespace_labelled_at.pop(name, None)

    def see_object(self, body: Body) -> None:
        """A RunTelemetry or a policy."""
        tracked = self._track(key_of(body))
        is_new = tracked.stored is None
        if tracked.store(body) and tracked.key.is_policy:
            self._policies_changed()
            for pod in tracked.pods.values():
                self._drop_stale_notices(pod)
        for stored in tracked.reported.runs if is_new else ():
            run = tracked.runs[stored.key] = self.runs[stored.key]
            if run.last is None:
                run.resume(Summary.from_run_status(stored))
                # A run that has ended got its TrainingRun, unless that was under release 0.1.0.
                if stored.ended_at is None or stored.training_state is None:
                    self.urgent_runs.add(stored.key)

    def lose_object(self, key: Key, uid: str) -> None:
        tracked = self.tracked.get(key)
        if tracked and tracked.stored and tracked.stored.uid == uid:
            tracked.stored = None
            if key.is_policy:
                self._policies_changed()
                for pod in tracked.pods.values():
                    self._drop_stale_notices(pod, deleted_policy=key.name)

    def see_pod(self, body: Body) -> Pod:
        pod = self.pods.get(body["metadata"]["uid"]) or self._add(read_pod(body))
        before = _state(pod)
        pod.follow(body, self._clock())
        for record in termination_records(body):
            self._take(pod, record)
        if _state(pod) != before:
            self._mark_urgent(pod)
        if pod.ended_at is not None:
            self.allocator.release(pod.uid)
        return pod

    def lose_pod(self, uid: str) -> None:
        if (pod := self.pods.get(uid)) and pod.deleted_at is None:
            pod.deleted_at = self._clock()
            if pod.ended_at is None:
                pod.trainer.stop = pod.trainer.stop or Stop(pod.deleted_at, "deleted")
                pod.trainer.running_since, pod.ended_at = None, pod.deleted_at
            self._deleted.append(pod)
            self.allocator.release(uid)
            self._mark_urgent(pod)

    def hear(self, pod: Pod, record: DeliveryRecord) -> None:
        pod.heard_at = self._clock()
        self._take(pod, record)

    def tidy(self) -> None:
        """Let go of deleted pods, and of whatever only they kept alive."""
        moment = self.moment()
        retiring: defaultdict[Run, list[Pod]] = defaultdict(list)
        while self._deleted and moment.now - (self._deleted[0].deleted_at or 0) > LINGER_SECONDS:
            pod = self.pods.pop(self._deleted.popleft().uid)
            for tracked in self._reporting_on(pod):
                del tracked.pods[pod.uid]
            if pod.settings:
                retiring[self.runs[pod.run_key]].append(pod)
        for run, pods in retiring.items():
            run.retire(pods, moment)
        for tracked in [each for each in self.tracked.values() if each.stored is None]:
            tracked.forget_unlisted_runs()
            if not tracked.pods:
                del self.tracked[tracked.key]
        wanted = self.urgent_runs.union(*(tracked.runs for tracked in self.tracked.values()))
        for key in [key for key, run in self.runs.items() if not run.pods and key not in wanted]:
            del self.runs[key]

    def resources(self) -> Iterator[RunTelemetry]:
        parsed = (tracked.stored.parsed for tracked in self.tracked.values() if tracked.stored)
        return (each for each in parsed if isinstance(each, RunTelemetry))

    def policies_in(self, namespace: str) -> list[ClusterTelemetryPolicy]:
        return scope.for_namespace(self.policies, self.namespace_labels.get(namespace, {}))

    def policies_for(self, pod: Pod) -> list[ClusterTelemetryPolicy]:
        is_training = pod.admission is None or pod.admission.is_training
        return scope.for_pod(self.policies_in(pod.namespace), pod.labels, is_training)

    def limits_for(self, pod: Pod) -> LiveLimits:
        policies = self.policies_for(pod)
        names = tuple(policy.name for policy in policies)
        if names not in self._limits:
            self._limits[names] = live_limits(policies)
        return self._limits[names]

    def _policies_changed(self) -> None:
        parsed = (tracked.stored.parsed for tracked in self.tracked.values() if tracked.stored)
        self.policies = [each for each in parsed if isinstance(each, ClusterTelemetryPolicy)]
        self._limits.clear()
        self.allocator.set_quotas(
            _Budget.of(quota) for each in self.policies if each.applies for quota in each.spec.quotas
        )
        for tracked in self.tracked.values():
            tracked.is_urgent = True

    def _track(self, key: Key) -> Tracked:
        if key not in self.tracked:
            self.tracked[key] = Tracked(key)
        return self.tracked[key]

    def _reporting_on(self, pod: Pod) -> list[Tracked]:
        keys = {Key(pod.namespace, pod.resource)}
        if pod.admission:
            keys.update(Key("", name) for name in pod.admission.policies)
            keys.update(Key("", notice.policy) for notice in pod.admission.notices)
        return [self._track(key) for key in keys if key.name]

    def _add(self, pod: Pod) -> Pod:
        self.pods[pod.uid] = pod
        self._drop_stale_notices(pod)
        if pod.settings:
            self.runs[pod.run_key].pods[pod.uid] = pod
            self.runs[pod.run_key].ending = None
        for tracked in self._reporting_on(pod):
            tracked.pods[pod.uid] = pod
            if pod.settings and tracked.owns(pod):
                tracked.runs[pod.run_key] = self.runs[pod.run_key]
        self._mark_urgent(pod)
        self.on_new_pod(pod)
        return pod

    def _drop_stale_notices(self, pod: Pod, deleted_policy: str | None = None) -> None:
        """What a policy said when it admitted a pod may be untrue once that policy has changed."""
        if pod.admission and pod.admission.notices:
            changed = (each.name for each in self.policies if each.metadata.spec_changed_at > pod.created_at)
            stale = {deleted_policy, *changed}
            notices = tuple(each for each in pod.admission.notices if each.policy not in stale)
            pod.admission = replace(pod.admission, notices=notices)

    def _take(self, pod: Pod, record: DeliveryRecord) -> None:
        previous = pod.record
        if not pod.take(record, self._clock()):
            return
        if _health(previous) != _health(record):
            self._mark_urgent(pod)
        self.on_record(pod, previous)

    def _mark_urgent(self, pod: Pod) -> None:
        if pod.settings:
            self.runs[pod.run_key].has_news = True
            self.urgent_runs.add(pod.run_key)
        for tracked in self._reporting_on(pod):
            tracked.is_urgent = True


def _state(pod: Pod) -> object:
    """What the kubelet says of a pod that is worth a prompt write."""
    trainer = pod.trainer.exits, pod.trainer.running_since
    return pod.outcome, trainer, pod.start_failure, pod.is_unschedulable, pod.container_restarts


def _health(record: DeliveryRecord | None) -> object:
    """The part of a record that is worth a prompt write. Counters can wait."""
    if record is None:
        return None
    sinks = {name: (sink.state, bool(sink.dropped)) for name, sink in record.sinks.items()}
    vitals = record.vitals and (record.vitals.health, record.vitals.step is None)
    return record.final, record.restarts, sinks, vitals, record.trainer_exit, record.earlier_lives
