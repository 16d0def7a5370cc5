"""What the controller knows of the cluster. Everything here is synchronous and in memory."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from runtelemetry.api.policy import ClusterTelemetryPolicy, Quota
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.api.values import quantity
from runtelemetry.contract.checkin import LiveLimits
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.controller.pods import Body, Moment, Pod, last_words, read_pod
from runtelemetry.controller.runs import Run
from runtelemetry.controller.subject import Key, Subject, key_of
from runtelemetry.policy import scope
from runtelemetry.policy.limits import live_limits
from runtelemetry.quota.allocator import Allocator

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
        self.subjects: dict[Key, Subject] = {}
        self.namespace_labels: dict[str, dict[str, str]] = {}
        self.policies: list[ClusterTelemetryPolicy] = []
        self.allocator = Allocator()
        self.on_new_pod: Callable[[Pod], None] = lambda pod: None
        self.on_record: Callable[[Pod, DeliveryRecord | None], None] = lambda pod, previous: None
        self._deleted: deque[Pod] = deque()
        self._limits: dict[tuple[str, ...], LiveLimits] = {}

    def moment(self) -> Moment:
        now = self._clock()
        return Moment(now, now - self.started_at)

    def see_namespace(self, body: Body) -> None:
        name, labels = body["metadata"]["name"], body["metadata"].get("labels", {})
        if labels != self.namespace_labels.get(name):
            self.namespace_labels[name] = labels
            for subject in self.subjects.values():
                subject.is_urgent |= subject.key.namespace == name

    def lose_namespace(self, name: str) -> None:
        self.namespace_labels.pop(name, None)

    def see_object(self, body: Body) -> None:
        """A RunTelemetry or a policy."""
        subject = self._subject(key_of(body))
        if subject.store(body) and subject.key.is_policy:
            self._policies_changed()

    def lose_object(self, key: Key, uid: str) -> None:
        subject = self.subjects.get(key)
        if subject and subject.stored and subject.stored.uid == uid:
            subject.stored = None
            if key.is_policy:
                self._policies_changed()

    def see_pod(self, body: Body) -> Pod:
        pod = self.pods.get(body["metadata"]["uid"]) or self._add(read_pod(body))
        before = pod.outcome, pod.crash
        pod.follow(body, self._clock())
        for record in last_words(body):
            self._take(pod, record)
        if (pod.outcome, pod.crash) != before:
            self._hurry(pod)
        if pod.ended_at is not None:
            self.allocator.release(pod.uid)
        return pod

    def lose_pod(self, uid: str) -> None:
        if (pod := self.pods.get(uid)) and pod.deleted_at is None:
            pod.deleted_at = self._clock()
            pod.ended_at = pod.ended_at or pod.deleted_at
            self._deleted.append(pod)
            self.allocator.release(uid)
            self._hurry(pod)

    def hear(self, pod: Pod, record: DeliveryRecord) -> None:
        pod.heard_at = self._clock()
        self._take(pod, record)

    def tidy(self) -> None:
        """Let go of deleted pods, and of whatever only they kept alive."""
        moment = self.moment()
        retiring: defaultdict[Run, list[Pod]] = defaultdict(list)
        while self._deleted and moment.now - (self._deleted[0].deleted_at or 0) > LINGER_SECONDS:
            pod = self.pods.pop(self._deleted.popleft().uid)
            for subject in self._subjects_of(pod):
                del subject.pods[pod.uid]
                if run := subject.run_of(pod):
                    retiring[run].append(pod)
        for run, pods in retiring.items():
            run.retire(pods, moment)
        for subject in [each for each in self.subjects.values() if each.stored is None]:
            subject.forget_unlisted_runs()
            if not subject.pods:
                del self.subjects[subject.key]

    def resources(self) -> Iterator[RunTelemetry]:
        parsed = (subject.stored.parsed for subject in self.subjects.values() if subject.stored)
        return (each for each in parsed if isinstance(each, RunTelemetry))

    def policies_in(self, namespace: str) -> list[ClusterTelemetryPolicy]:
        return scope.for_namespace(self.policies, self.namespace_labels.get(namespace, {}))

    def limits_for(self, pod: Pod) -> LiveLimits:
        is_training = pod.admission is None or pod.admission.is_training
        policies = scope.for_pod(self.policies_in(pod.namespace), pod.labels, is_training)
        names = tuple(policy.name for policy in policies)
        if names not in self._limits:
            self._limits[names] = live_limits(policies)
        return self._limits[names]

    def _policies_changed(self) -> None:
        parsed = (subject.stored.parsed for subject in self.subjects.values() if subject.stored)
        self.policies = [each for each in parsed if isinstance(each, ClusterTelemetryPolicy)]
        self._limits.clear()
        self.allocator.set_quotas(
            _Budget.of(quota) for each in self.policies if each.enforced for quota in each.spec.quotas
        )
        for subject in self.subjects.values():
            subject.is_urgent = True

    def _subject(self, key: Key) -> Subject:
        if key not in self.subjects:
            self.subjects[key] = Subject(key)
        return self.subjects[key]

    def _subjects_of(self, pod: Pod) -> list[Subject]:
        keys = {Key(pod.namespace, pod.resource)}
        if pod.admission:
            keys.update(Key("", name) for name in pod.admission.policies)
            keys.update(Key("", notice.policy) for notice in pod.admission.notices)
        return [self._subject(key) for key in keys if key.name]

    def _add(self, pod: Pod) -> Pod:
        self.pods[pod.uid] = pod
        for subject in self._subjects_of(pod):
            subject.pods[pod.uid] = pod
            if run := subject.run_of(pod):
                run.pods[pod.uid] = pod
        self._hurry(pod)
        self.on_new_pod(pod)
        return pod

    def _take(self, pod: Pod, record: DeliveryRecord) -> None:
        previous = pod.record
        if not pod.take(record):
            return
        if _health(previous) != _health(record):
            self._hurry(pod)
        self.on_record(pod, previous)

    def _hurry(self, pod: Pod) -> None:
        for subject in self._subjects_of(pod):
            subject.is_urgent = True


def _health(record: DeliveryRecord | None) -> object:
    """The part of a record that is worth a prompt write. Counters can wait."""
    if record is None:
        return None
    return record.final, {name: (sink.state, bool(sink.dropped)) for name, sink in record.sinks.items()}
