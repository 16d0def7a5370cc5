"""What the controller reports on the two resources. Every list here has a bound."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from runtelemetry.api.base import Model
from runtelemetry.contract.admission import ConsoleMethod
from runtelemetry.contract.record import SinkName, SinkState
from runtelemetry.contract.vitals import HealthState, Number

MAX_RUNS = 30
MAX_NOTICES = 20
MAX_VIOLATIONS = 1000
MAX_NAMED_PODS = 10

RunKey = tuple[str, str, str]  # The namespace, the name and the id.
TrainingState = Literal["Pending", "Running", "Succeeded", "Failed", "Stopped", "Ended"]
RunState = Literal["Pending", "Running", "Degraded", "Complete", "Incomplete"]


class Condition(Model):
    """One aspect of health."""

    type: str = Field(description="What it is about, such as Ready, Injected or Delivering.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether the condition holds.")
    reason: str = Field(description="The cause, as one CamelCase word.")
    message: str = Field("", description="The cause and its remedy.")
    observed_generation: int = Field(0, description="The generation of the spec that this describes.")
    last_transition_time: datetime | None = Field(None, description="When `status` last changed.")


class PodCounts(Model):
    """Injected pods, by the state of their delivery."""

    total: int = Field(0, description="The sum of pending, running, complete and incomplete.")
    pending: int = Field(0, description="Pods whose agent has not started.")
    running: int = Field(0, description="Pods whose agent is at work.")
    complete: int = Field(0, description="Pods that ended with everything delivered.")
    incomplete: int = Field(0, description="Pods that ended with data missing, or with no final record.")
    never_checked_in: int = Field(0, description="Running pods that have not reached the controller.")
    silent: int = Field(0, description="Running pods that have stopped checking in.")
    vanished: int = Field(0, description="Incomplete pods that left no final record.")
    wrote_nothing: int = Field(0, description="Pods that found no file in their watched paths.")
    failed: int = Field(0, description="Pods whose trainer exited with an error.")
    blocked: int = Field(0, description="Unfinished pods in which one of our containers cannot start.")
    unschedulable: int = Field(
        0, description="Pending pods that fit on no node, and to whose requests we added."
    )
    restarted: int = Field(0, description="Pods whose agent has been restarted.")
    crash_looping: int = Field(0, description="Running pods whose agent is restarted again and again.")


class Loss(Model):
    """Everything that was left out for one reason."""

    reason: str = Field(description="Why it was left out.")
    count: int = Field(0, description="How many items.")
    bytes: int = Field(0, description="Their size, where it is known.")
    examples: list[str] = Field([], description="A few of them.")


class SinkStatus(Model):
    """One kind of delivery, summed over a run's pods."""

    name: SinkName = Field(description="The sink.")
    state: SinkState = Field("waiting", description="`ok` means that the destination acknowledged data.")
    location: str = Field("", description="Where one of the pods' data is.")
    last_step: int | None = Field(None, description="The highest step stored.")
    written_bytes: int = Field(
        0, description="Bytes that trainers wrote: the sum of delivered, pending, skipped and dropped."
    )
    delivered_bytes: int = Field(0, description="Of the written bytes, those that have arrived.")
    sent_items: int = Field(0, description="Records, files or entries delivered.")
    sent_bytes: int = Field(0, description="Bytes sent, in the destination's own format.")
    pending_items: int = Field(0, description="Items that running pods have yet to deliver.")
    pending_bytes: int = Field(0, description="Bytes that running pods have yet to deliver.")
    lag_seconds: int = Field(0, description="How long the oldest pending data has waited.")
    dropped: list[Loss] = Field([], description="Data that was wanted and is lost.")
    skipped: list[Loss] = Field([], description="Data left out by a setting, or for its kind.")
    errors: int = Field(0, description="Failed attempts, including those that a retry made good.")
    last_error: str = Field("", description="The last error of a pod whose sink is failing.")
    notes: list[str] = Field([], description="What the agents remark about this sink.")


class Failure(Model):
    """The trainer whose failure came first, as a cause and not as an effect."""

    rank: str = Field(description="The pod's rank.")
    pod: str = Field(description="The pod's name.")
    attempt: int = Field(0, description="The pod's attempt.")
    container: str = Field("", description="The trainer's container.")
    exit_code: int | None = Field(None, description="The trainer's exit code. A suspect may have none.")
    reason: str = Field("", description="The kubelet's word for it, such as OOMKilled.")
    at: datetime = Field(description="When it exited.")
    console_archive: str = Field("", description="Where its console output is stored.")
    node: str = Field("", description="The pod's node.")
    kind: str = Field("", alias="class", description="The class of the failure, such as GpuMemory or Hang.")
    line: str = Field("", description="The error's own line.")
    suspect: bool = Field(False, description="Whether the rank was only inferred from other ranks' errors.")
    context: list[str] = Field([], description="The traceback around that line.")


class Usage(Model):
    """What a run's telemetry has cost, besides the bytes that each sink has sent."""

    requests: int = Field(0, description="Requests to the object store.")
    printed_bytes: int = Field(0, description="What the containers under a relay printed.")
    shown_bytes: int = Field(0, description="Of those bytes, the ones that reached the containers' logs.")
    added_millicores: int = Field(0, description="The CPU that the agents of unfinished pods request.")
    added_memory_bytes: int = Field(0, description="The memory that they request.")
    vertex_requests_per_minute: int = Field(0, description="Their share of a policy's quota for Vertex.")
    logging_bytes_per_minute: int = Field(0, description="Their share of its quota for Cloud Logging.")


class Departed(Model):
    """The share of a run's sums that came from deleted pods. A restarted controller resumes from it."""

    pods: PodCounts = Field(PodCounts(), description="The deleted pods.")
    sinks: list[SinkStatus] = Field([], description="Their sums.")
    usage: Usage | None = Field(None, description="What they cost.")


class RunFacts(Model):
    """What a run's summary and its entry in a RunTelemetry's status have in common."""

    name: str = Field(description="The run's name.")
    id: str = Field(
        "", description="Tells apart the submissions of one name. Empty if a user chose the name."
    )
    namespace: str = Field(description="The namespace of its pods.")
    kind: str = Field("Pod", description="The kind of workload.")
    message: str = Field("", description="What is wrong with delivery, and what to do next.")
    location: str = Field("", description="The folder that holds the data of all ranks.")
    endpoint: str = Field("", description="The object store's endpoint, where it is not the default.")
    link: str = Field("", description="The run's page in Vertex AI TensorBoard, or else in MLflow.")
    console: ConsoleMethod = Field(
        "Off", description="How console settings apply: by the relay, by hints to tqdm alone, or not at all."
    )
    started_at: datetime = Field(description="When its first pod was created.")
    last_pod_created_at: datetime = Field(description="When its newest pod was created.")
    ended_at: datetime | None = Field(None, description="When its last pod ended.")
    pods: PodCounts = Field(PodCounts(), description="Its pods, deleted ones included.")
    sinks: list[SinkStatus] = Field([], description="Delivery by sink.")
    notes: list[str] = Field([], description="What the agents remark about the run.")
    departed: Departed | None = Field(None, description="The share of deleted pods.")
    health: HealthState | None = Field(None, description="Absent unless the run is under way and has steps.")

    @property
    def key(self) -> RunKey:
        return self.namespace, self.name, self.id

    @property
    def has_lost_data(self) -> bool:
        return bool(self.pods.incomplete or any(sink.dropped for sink in self.sinks))

    @property
    def title(self) -> str:
        """As commands take it."""
        return f"{self.name}/{self.id}" if self.id else self.name


class RunStatus(RunFacts):
    """All the pods, past and present, of one submission. Its TrainingRun has more."""

    state: RunState = Field(description="The state of delivery, which is not that of the training.")
    training_state: TrainingState | None = Field(None, description="The state of the training.")
    first_failure: Failure | None = Field(None, description="The trainer that failed first.")


class WorkloadStatus(Model):
    """What was run."""

    kind: str = Field("", description="Its kind.")
    name: str = Field("", description="Its name.")
    images: list[str] = Field([], description="The trainers' images.")
    command: list[str] = Field([], description="The trainer's command and arguments, cleared of credentials.")
    labels: dict[str, str] = Field({}, description="Its labels.")


class Attempt(Model):
    """One life of the trainers. A retry, a preemption or a restart in place begins the next."""

    number: int = Field(description="Counted from 0, as `runtelemetry logs --attempt` takes it.")
    state: TrainingState = Field(description="How it stands, or how it ended.")
    started_at: datetime = Field(description="When it began.")
    ended_at: datetime | None = Field(None, description="When it ended.")
    failure: Failure | None = Field(None, description="Why it failed, without the traceback.")


class OddRank(Model):
    """A rank that differs from the rest."""

    rank: str = Field(description="The rank.")
    node: str = Field("", description="Its node.")
    message: str = Field(description="How it differs.")


class Summary(RunFacts):
    """Where a run is, how it is doing, and why it failed."""

    state: TrainingState = Field(
        description="The training's own state. Ended means that no exit code is known."
    )
    state_message: str = Field("", description="Why it was stopped.")
    delivery: RunState = Field(description="The state of delivery.")
    health_message: str = Field("", description="The evidence for the health.")
    step: int | None = Field(None, description="The furthest step.")
    total_steps: int | None = Field(None, description="The last step to come, if the trainer says.")
    first_step: int | None = Field(None, description="The first step that was seen.")
    seconds_left: int | None = Field(None, description="The time to the last step, at the present pace.")
    metrics: Annotated[
        dict[str, Number], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
    ] = Field({}, description="The latest value of some tags. NaN, Infinity and -Infinity are text.")
    loss_tag: str = Field("", description="Which of those tags is the training loss.")
    loss_curve: list[float] = Field([], description="A few values of the loss, from the first to the latest.")
    goodput: float | None = Field(
        None, description="The share of elapsed time spent on steps that were kept."
    )
    failure: Failure | None = Field(None, description="The latest failure, unless the run then succeeded.")
    attempts: int = Field(1, description="How many attempts there have been.")
    history: list[Attempt] = Field([], description="The latest attempts.")
    odd_ranks: list[OddRank] = Field([], description="The first few ranks that differ from the rest.")
    nodes: list[str] = Field([], description="The first few nodes. Each pod's record names its own.")
    workload: WorkloadStatus | None = Field(None, description="What was run.")
    resource: str = Field("", description="The RunTelemetry. Empty if only a policy covers the run.")
    usage: Usage = Field(Usage(), description="What its telemetry has cost.")
    conditions: list[Condition] = Field(
        [], description="Stalled, NonFinite and Slowed, while it has a health."
    )
    columns: dict[str, str] = Field(
        {}, description="The step, the loss and the time left, as kubectl shows them."
    )

    def as_run_status(self) -> RunStatus:
        shared = {name: getattr(self, name) for name in RunFacts.model_fields}
        failure = self.failure and self.failure.model_copy(update={"context": []})
        return RunStatus(**shared, state=self.delivery, training_state=self.state, first_failure=failure)

    @classmethod
    def from_run_status(cls, run: RunStatus) -> "Summary":
        """Release 0.1.0 kept no more than this, and did not say how the training went."""
        shared = {name: getattr(run, name) for name in RunFacts.model_fields}
        guess: TrainingState = (
            "Running" if run.ended_at is None else "Failed" if run.first_failure else "Ended"
        )
        return cls(**shared, state=run.training_state or guess, delivery=run.state, failure=run.first_failure)


class NoticeStatus(Model):
    """A clamp, a violation or a warning."""

    reason: str = Field(description="Its kind, as one CamelCase word.")
    message: str = Field(description="What happened, or in Audit mode would happen.")
    policy: str = Field("", description="The ClusterTelemetryPolicy behind it.")
    pods: int = Field(0, description="How many pods were admitted with it.")
    example: str = Field("", description="One of those pods, as namespace/name.")


class Uninjected(Model):
    """Pods that should have an agent and have none."""

    count: int = Field(0, description="How many.")
    pods: list[str] = Field([], description="The first few, as namespace/name.")


class AddedRequests(Model):
    """What injection adds to unfinished pods. Kueue counts a job's template, and so misses it."""

    cpu: str = Field(description="CPU, as a quantity.")
    memory: str = Field(description="Memory, as a quantity.")


class VertexStatus(Model):
    """The Vertex AI TensorBoard instance."""

    tensorboard: str = Field("", description="Its full name: projects/P/locations/L/tensorboards/T.")
    link: str = Field("", description="Its page in the Google Cloud console.")
    operation: str = Field("", description="The operation that is creating it.")
    requested_at: float = Field(0, description="When its creation was asked for, in seconds since the epoch.")


class Status(Model):
    """What both kinds report."""

    observed_generation: int = Field(0, description="The generation of the spec that this describes.")
    conditions: list[Condition] = Field([], description="Health, in the standard form.")
    pods: PodCounts = Field(PodCounts(), description="The injected pods that exist now.")
    uninjected: Uninjected = Field(Uninjected(), description="Pods that should have an agent and have none.")
    uncounted_requests: AddedRequests | None = Field(
        None, description="Requests that injection adds and that a queueing system does not count."
    )
    notices: list[NoticeStatus] = Field([], description="Clamps, violations and admission warnings.")
    omitted_notices: int = Field(0, description="Notices that did not fit in the list.")
    runs: list[RunStatus] = Field([], description="Runs under way, then those that ended most recently.")
    omitted_runs: int = Field(0, description="Runs that still have pods but did not fit in the list.")


class RunTelemetryStatus(Status):
    """Where the runs are, and whether all their data arrived."""

    link: str = Field("", description="Where to look: the Vertex page, else the newest run's folder.")
    vertex: VertexStatus | None = Field(None, description="The Vertex AI TensorBoard instance.")


class Violation(Model):
    """A workload whose pods break the policy."""

    workload: str = Field(description="Its namespace, kind and name.")
    refused: bool = Field(
        description="Whether its pods are being refused. If not, a new one like it would be under Enforce."
    )
    message: str = Field(description="What is wrong, and its remedy.")


class PolicyStatus(Status):
    """The pods that the policy covers with no RunTelemetry, and what it did or would do to any pod."""

    affected_pods: int = Field(0, description="Pods that it changed or warned about, or in Audit mode would.")
    violations: list[Violation] = Field(
        [], description="Also those that are suspended, scheduled or finished."
    )
    omitted_violations: int = Field(0, description="Violations that did not fit in the list.")


def _column(name: str, kind: str, path: str, *, wide: bool = False) -> dict[str, str | int]:
    return {"name": name, "type": kind, "jsonPath": path, "priority": int(wide)}


_HEALTH = [
    _column("Ready", "string", '.status.conditions[?(@.type=="Ready")].status'),
    _column("Delivery", "string", '.status.conditions[?(@.type=="Delivering")].reason'),
    _column("Pods", "integer", ".status.pods.total"),
    _column("Uninjected", "integer", ".status.uninjected.count"),
]
_AGE = _column("Age", "date", ".metadata.creationTimestamp")
_MESSAGE = _column("Message", "string", '.status.conditions[?(@.type=="Ready")].message', wide=True)

RESOURCE_COLUMNS = [*_HEALTH, _column("Link", "string", ".status.link"), _AGE, _MESSAGE]
RUN_COLUMNS = [
    _column("State", "string", ".status.state"),
    _column("Health", "string", ".status.columns.health"),
    *(_column(name, "string", f".status.columns.{name.lower()}") for name in ("Step", "Loss", "ETA")),
    _column("Delivery", "string", ".status.delivery"),
    _column("Age", "date", ".status.startedAt"),
    _column("Failure", "string", ".status.failure.line", wide=True),
    _column("Location", "string", ".status.location", wide=True),
]
POLICY_COLUMNS = [
    _column("Mode", "string", ".spec.mode"),
    *_HEALTH,
    _column("Affected", "integer", ".status.affectedPods"),
    _column("Consistent", "string", '.status.conditions[?(@.type=="Consistent")].status'),
    _AGE,
    _MESSAGE,
]
