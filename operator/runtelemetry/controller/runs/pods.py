"""The little that the controller keeps of each pod, and what it concludes from that."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from runtelemetry.contract import arithmetic, names
from runtelemetry.contract.admission import Admission
from runtelemetry.contract.checkin import CHECK_IN_SECONDS
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Settings
from runtelemetry.injection.pods import admission_of, labels_of, settings_of
from runtelemetry.injection.workloads import is_helper
from runtelemetry.stores import layout

Body = dict[str, Any]
Outcome = Literal["pending", "running", "complete", "incomplete", "unstarted"]

FIRST_CHECK_IN_SECONDS = 2 * CHECK_IN_SECONDS
SILENCE_SECONDS = 4 * CHECK_IN_SECONDS
_COMPILING_SECONDS = 900  # a trainer may take this long to write its first file
_KILLED = 137


class Moment(NamedTuple):
    now: float
    listened: float  # for how many seconds the controller has been taking check-ins


class Exit(NamedTuple):
    at: float
    code: int
    reason: str = ""


@dataclass(slots=True)
class Pod:
    uid: str
    namespace: str
    name: str
    created_at: float
    labels: dict[str, str]
    owner: str  # the UID of its Job or the like, if any
    resource: str  # the RunTelemetry's name; empty under a policy alone
    settings: Settings | None  # None: not injected
    admission: Admission | None  # None: the webhook never saw it
    is_uninjected: bool
    agent_started_at: float | None = None
    ended_at: float | None = None
    agent_ended_first: bool = False
    deleted_at: float | None = None
    crash: Exit | None = None
    record: DeliveryRecord | None = None
    heard_at: float | None = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def outcome(self) -> Outcome:
        if self.agent_started_at is None and self.record is None:
            return "pending" if self.ended_at is None else "unstarted"
        if self.ended_at is None:
            return "running"
        whole = self.has_final_record and all(sink.whole for sink in self.sinks.values())
        return "complete" if whole else "incomplete"

    @property
    def has_final_record(self) -> bool:
        """An agent that was stopped early calls its record final, but the trainer went on writing."""
        return self.record is not None and self.record.final and not self.agent_ended_first

    @property
    def sinks(self) -> arithmetic.Sinks:
        if self.record is None:
            return {}
        if self.ended_at is None:
            return self.record.sinks
        return {name: arithmetic.closed(sink) for name, sink in self.record.sinks.items()}

    @property
    def failure(self) -> Exit | None:
        """A relay's time is preferred: the kubelet's whole seconds cannot tell which rank fell first."""
        seen = self.record.trainer_exit if self.record else None
        if seen is None or not 0 < seen.code < 256 or not 0 < seen.at < 2**33:
            return self.crash
        if self.crash is None:
            return Exit(seen.at, seen.code)
        return self.crash._replace(at=seen.at) if seen.at < self.crash.at + 1 else self.crash

    def counted_as(self, moment: Moment) -> list[str]:
        """The fields of PodCounts to which this pod adds one."""
        outcome, record = self.outcome, self.record
        if outcome == "unstarted":
            return []
        fields = ["total", outcome]
        if outcome == "running" and self.heard_at is None:
            if min(moment.now - (self.agent_started_at or 0), moment.listened) > FIRST_CHECK_IN_SECONDS:
                fields.append("never_checked_in")
        elif outcome == "running" and moment.now - (self.heard_at or 0) > SILENCE_SECONDS:
            fields.append("silent")
        if outcome == "incomplete" and not self.has_final_record:
            fields.append("vanished")
        had_time = record and (record.final or record.updated_at - record.started_at > _COMPILING_SECONDS)
        if record and record.wrote_nothing and had_time:
            fields.append("wrote_nothing")
        if self.failure:
            fields.append("failed")
        return fields

    def take(self, record: DeliveryRecord) -> bool:
        """Keep the record if it is news. A termination message is a shortened copy of the last check-in."""
        if self.record and (record.updated_at, record.final) <= (self.record.updated_at, self.record.final):
            return False
        self.record = arithmetic.bounded(record, arithmetic.IN_STATUS)
        return True

    def follow(self, body: Body, now: float) -> None:
        """Take in what the kubelet says."""
        status = body.get("status", {})
        for state in _states(status.get("initContainerStatuses"), names.AGENT_CONTAINER):
            if "running" in state or "terminated" in state:
                started = (state.get("running") or state.get("terminated") or {}).get("startedAt")
                # The kubelet also marks a container that it never ran as terminated, with no start.
                self.agent_started_at = self.agent_started_at or (seconds(started) if started else None)
        trainer = self.settings.container if self.settings else ""
        for state in _states(status.get("containerStatuses"), trainer):
            ended = state.get("terminated", {})
            if self.crash is None and ended.get("exitCode") and ended.get("finishedAt"):
                self.crash = Exit(seconds(ended["finishedAt"]), ended["exitCode"], ended.get("reason", ""))
        if self.ended_at is None and has_ended(body):
            ends = (
                each.get("state", {}).get("terminated", {}) for each in status.get("containerStatuses", [])
            )
            self.ended_at = max(
                (seconds(end["finishedAt"]) for end in ends if end.get("finishedAt")), default=now
            )
            self.agent_ended_first = _agent_ended_first(status, trainer)


def read_pod(body: Body) -> Pod:
    """What is settled when a pod is created."""
    metadata = body["metadata"]
    labels, admission, settings = labels_of(body), admission_of(body), _settings(body)
    resource = settings.resource if settings else labels.get(names.NAME_LABEL, "")
    return Pod(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        labels=labels,
        created_at=seconds(metadata["creationTimestamp"]),
        owner=next((owner["uid"] for owner in metadata.get("ownerReferences", ())), ""),
        resource=resource,
        settings=settings,
        admission=admission,
        is_uninjected=settings is None and bool(resource) and not is_helper(body),
    )


def termination_records(body: Body) -> list[DeliveryRecord]:
    """The records in the agent's termination messages."""
    states = _states(body.get("status", {}).get("initContainerStatuses"), names.AGENT_CONTAINER)
    records = (_record(state.get("terminated", {}).get("message", "")) for state in states)
    return [record for record in records if record]


def has_ended(body: Body) -> bool:
    return body.get("status", {}).get("phase") in ("Succeeded", "Failed")


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def _settings(body: Body) -> Settings | None:
    """While the webhook is down a pod can bring any settings. Unusable ones count as none."""
    if (settings := settings_of(body)) is None:
        return None
    identity = replace(settings.identity, namespace=body["metadata"]["namespace"])
    try:
        if settings.storage:
            layout.store_url(settings.storage, identity)
            layout.pod_folder(settings.storage, identity)
    except ValueError:
        return None
    return replace(settings, identity=identity, controller=None)  # The controller's CA is most of the size.


def _states(statuses: list[Body] | None, container: str) -> list[Body]:
    """A container's previous state and its present one."""
    named = (each for each in statuses or () if each["name"] == container)
    return [each.get(key, {}) for each in named for key in ("lastState", "state")]


def _agent_ended_first(status: Body, trainer: str) -> bool:
    """The kubelet does not restart a sidecar once the trainer has ended, as it may during a back-off."""
    agent_end = _last_end(status.get("initContainerStatuses"), names.AGENT_CONTAINER)
    trainer_end = _last_end(status.get("containerStatuses"), trainer)
    # When the grace period runs out both are ended at once, and a large trainer takes longer to die.
    if not (agent_end and trainer_end) or trainer_end.get("exitCode") == _KILLED:
        return False
    return seconds(agent_end["finishedAt"]) < seconds(trainer_end["finishedAt"])


def _last_end(statuses: list[Body] | None, container: str) -> Body | None:
    ends = (state.get("terminated", {}) for state in reversed(_states(statuses, container)))
    return next((end for end in ends if end.get("finishedAt")), None)


def _record(text: str) -> DeliveryRecord | None:
    try:
        return msgspec.json.decode(text, type=DeliveryRecord)
    except (msgspec.DecodeError, RecursionError):  # The agent was killed before it could write a record.
        return None
