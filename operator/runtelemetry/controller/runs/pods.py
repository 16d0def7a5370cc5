"""The little that the controller keeps of each pod, and what it concludes from that."""

from dataclasses import dataclass, field
from posixpath import join
from typing import Literal, NamedTuple

from msgspec.structs import replace

from runtelemetry.api.status import RunKey
from runtelemetry.contract import arithmetic, names
from runtelemetry.contract.admission import Admission
from runtelemetry.contract.checkin import CHECK_IN_SECONDS, Rates
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Settings, for_pod
from runtelemetry.controller.runs import kubelet
from runtelemetry.controller.runs.kubelet import Body, StartFailure, seconds
from runtelemetry.controller.runs.trainer import Trainer
from runtelemetry.injection.pods import admission_of, labels_of, settings_of
from runtelemetry.injection.workloads import is_helper
from runtelemetry.runs.lives import Life
from runtelemetry.stores import layout

Outcome = Literal["pending", "running", "complete", "incomplete", "unstarted"]

FIRST_CHECK_IN_SECONDS = 2 * CHECK_IN_SECONDS
SILENCE_SECONDS = 4 * CHECK_IN_SECONDS
_COMPILING_SECONDS = 900  # a trainer may take this long to write its first file
# An agent is in a crash loop once it has had this many restarts with no quiet spell between them.
_CRASH_LOOP_RESTARTS = 3
QUIET_SECONDS = 600


class Moment(NamedTuple):
    now: float
    listened: float  # for how many seconds the controller has been taking check-ins


class Place(NamedTuple):
    """Where a pod's data can be found."""

    location: str = ""  # The run's folder.
    endpoint: str = ""
    archive: str = ""  # The pod's console.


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
    place: Place = field(default_factory=Place)
    trainer: Trainer = field(default_factory=Trainer)
    lease: Rates = field(default_factory=Rates)
    agent_started_at: float | None = None
    ended_at: float | None = None
    agent_ended_first: bool = False
    deleted_at: float | None = None
    record: DeliveryRecord | None = None
    heard_at: float | None = None
    start_failure: StartFailure | None = None  # The first one seen, until the pod starts after all.
    is_unschedulable: bool = False  # This is set only if we added to its requests.
    container_restarts: int = 0  # Those by the kubelet, which the job's controller may count.
    recent_restarts: int = 0  # Those by the container's process 1, since the last quiet spell.
    restarted_at: float = 0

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
    def run_key(self) -> RunKey:
        assert self.settings
        return self.namespace, self.settings.identity.run_name, self.settings.identity.run_id

    def lives(self, moment: Moment) -> list[Life]:
        assert self.settings
        vitals = self.record.vitals if self.record else None
        if (
            vitals and vitals.health and self._is_silent(moment)
        ):  # What it last said is no longer known to hold.
            vitals = replace(vitals, health=None)
        whole = Life(
            self.settings.identity,
            self.created_at,
            self.ended_at,
            has_begun=self.outcome != "pending",
            vitals=vitals,
            container=self.settings.container,
            archive=self.place.archive,
        )
        return self.trainer.lives(whole, self.record)

    def _is_silent(self, moment: Moment) -> bool:
        return self.heard_at is not None and moment.now - self.heard_at > SILENCE_SECONDS

    def counted_as(self, moment: Moment) -> list[str]:
        """The fields of PodCounts to which this pod adds one."""
        outcome, record = self.outcome, self.record
        if outcome == "unstarted":
            return []
        fields = ["total", outcome]
        if outcome == "running" and self.heard_at is None:
            if min(moment.now - (self.agent_started_at or 0), moment.listened) > FIRST_CHECK_IN_SECONDS:
                fields.append("never_checked_in")
        elif outcome == "running" and self._is_silent(moment):
            fields.append("silent")
        if outcome == "incomplete" and not self.has_final_record:
            fields.append("vanished")
        had_time = record and (record.final or record.updated_at - record.started_at > _COMPILING_SECONDS)
        if record and record.wrote_nothing and had_time:
            fields.append("wrote_nothing")
        is_looping = (
            self.recent_restarts >= _CRASH_LOOP_RESTARTS and moment.now - self.restarted_at < QUIET_SECONDS
        )
        holds = {
            "failed": self.settings and self.lives(moment)[-1].has_failed,
            "blocked": self.ended_at is None and self.start_failure,
            "unschedulable": outcome == "pending" and self.is_unschedulable,
            "restarted": self.container_restarts or (record and record.restarts),
            "crash_looping": outcome == "running" and is_looping,
        }
        return fields + [name for name, is_so in holds.items() if is_so]

    def take(self, record: DeliveryRecord, now: float) -> bool:
        """Keep the record if it is news. A termination message is a shortened copy of the last check-in."""
        if self.record and (record.updated_at, record.final) <= (self.record.updated_at, self.record.final):
            return False
        previous, self.start_failure = self.record, None
        if (
            previous and previous.sinks and not record.sinks
        ):  # Process 1 wrote it, and knows only of the restarts.
            record = replace(
                previous,
                updated_at=record.updated_at,
                restarts=record.restarts,
                last_restart=record.last_restart,
            )
        if previous and previous.trainer_exit and record.trainer_exit and record.final:
            # A termination message has no room for the traceback that a check-in brought.
            same_end = previous.trainer_exit.at == record.trainer_exit.at and previous.trainer_exit.evidence
            record = replace(record, trainer_exit=previous.trainer_exit) if same_end else record
        self.record = arithmetic.bounded(replace(record, workload=None), arithmetic.IN_STATUS)
        # The first record that a new controller hears of an old pod may tell of restarts long ago.
        is_dated = previous or now - (self.agent_started_at or now) < QUIET_SECONDS
        if is_dated and (new := self.record.restarts - (previous.restarts if previous else 0)) > 0:
            is_same_spell = now - self.restarted_at < QUIET_SECONDS
            self.recent_restarts, self.restarted_at = new + self.recent_restarts * is_same_spell, now
        return True

    def follow(self, body: Body, now: float) -> None:
        """Take in what the kubelet says."""
        status = body.get("status", {})
        trainer = self.settings.container if self.settings else ""
        self._follow_start(body, trainer)
        if self.settings and self.ended_at is None:
            self.trainer.follow(body, [trainer, *self.settings.other_trainers], now)
            place = body["spec"].get("nodeName", ""), status.get("podIP") or self.settings.identity.address
            if place != (self.settings.identity.node, self.settings.identity.address):
                self.settings = for_pod(self.settings, self.name, self.uid, *place)
        if self.ended_at is None and kubelet.has_ended(body):
            ends = (
                each.get("state", {}).get("terminated", {}) for each in status.get("containerStatuses", [])
            )
            self.ended_at = max(
                (seconds(end["finishedAt"]) for end in ends if end.get("finishedAt")), default=now
            )
            self.agent_ended_first = kubelet.agent_ended_first(status, trainer)

    def _follow_start(self, body: Body, trainer: str) -> None:
        status = body.get("status", {})
        # The first cause is kept, since the kubelet alternates between it and "backing off".
        if self.record is None and (failure := kubelet.start_failure(body)):
            self.start_failure = self.start_failure or failure
        elif kubelet.is_agent_running(status):
            self.start_failure = None
        if self.start_failure and not kubelet.start_time(status.get("containerStatuses"), trainer):
            self.agent_started_at = None  # A container that cannot run may be seen running for a moment.
        elif self.agent_started_at is None:
            self.agent_started_at = kubelet.start_time(
                status.get("initContainerStatuses"), names.AGENT_CONTAINER
            )
        self.container_restarts = kubelet.agent_container_restarts(status)
        added = self.admission and (self.admission.added_millicores or self.admission.added_memory_bytes)
        self.is_unschedulable = bool(added) and kubelet.is_unschedulable(status)


def read_pod(body: Body) -> Pod:
    """What is settled when a pod is created."""
    metadata = body["metadata"]
    labels, admission, settings = labels_of(body), admission_of(body), _settings(body)
    resource = settings.resource if settings else labels.get(names.NAME_LABEL, "")
    is_covered = bool(resource or (admission and admission.policies))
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
        is_uninjected=settings is None and is_covered and not is_helper(body),
        place=_place(settings) if settings else Place(),
    )


def _place(settings: Settings) -> Place:
    storage, identity = settings.storage, settings.identity
    if storage is None:
        return Place()
    archive = join(layout.store_url(storage, identity), layout.console_folder(storage, identity))
    return Place(layout.run_url(storage, identity), storage.endpoint, archive if settings.console else "")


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
    # Our own certificate and the globs are most of the size, and only the agent needs them.
    return replace(settings, identity=identity, controller=None, exclude=())
