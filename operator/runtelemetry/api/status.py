"""What the controller reports on the two resources. Every list here has a bound."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from runtelemetry.api.base import Model
from runtelemetry.contract.admission import ConsoleMethod
from runtelemetry.contract.record import SinkName, SinkState

MAX_RUNS = 30
MAX_NOTICES = 20
MAX_NAMED_PODS = 10

RunState = Literal["Pending", "Running", "Degraded", "Complete", "Incomplete"]


class Condition(Model):
    """One aspect of health."""

    type: str = Field(description="Ready, Reconciling, Stalled, Injected, Delivering or VertexReady.")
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
    """A trainer that exited with an error."""

    rank: str = Field(description="The pod's rank.")
    pod: str = Field(description="The pod's name.")
    attempt: int = Field(0, description="The pod's attempt.")
    container: str = Field("", description="The trainer's container.")
    exit_code: int = Field(description="The trainer's exit code.")
    reason: str = Field("", description="The kubelet's word for it, such as OOMKilled.")
    at: datetime = Field(description="When it exited.")
    console_archive: str = Field("", description="Where its console output is stored.")


class Departed(Model):
    """The share of a run's sums that came from deleted pods. A restarted controller resumes from it."""

    pods: PodCounts = Field(PodCounts(), description="The deleted pods.")
    sinks: list[SinkStatus] = Field([], description="Their sums.")


class RunStatus(Model):
    """All the pods, past and present, that share a run name."""

    name: str = Field(description="The run's name.")
    namespace: str = Field(description="The namespace of its pods.")
    kind: str = Field("Pod", description="The kind of workload.")
    state: RunState = Field(description="The state of delivery, which is not that of the training.")
    message: str = Field("", description="What is wrong, and what to do next.")
    location: str = Field("", description="The folder that holds the data of all ranks.")
    endpoint: str = Field("", description="The object store's endpoint, where it is not the default.")
    link: str = Field("", description="The run's page in Vertex AI TensorBoard.")
    console: ConsoleMethod = Field(
        "Off", description="How console settings apply: by the relay, by hints to tqdm alone, or not at all."
    )
    started_at: datetime = Field(description="When its first pod was created.")
    last_pod_created_at: datetime = Field(description="When its newest pod was created.")
    ended_at: datetime | None = Field(None, description="When its last pod ended.")
    pods: PodCounts = Field(PodCounts(), description="Its pods, deleted ones included.")
    sinks: list[SinkStatus] = Field([], description="Delivery by sink.")
    first_failure: Failure | None = Field(None, description="The trainer that failed first.")
    notes: list[str] = Field([], description="What the agents remark about the run.")
    departed: Departed | None = Field(None, description="The share of deleted pods.")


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


class PolicyStatus(Status):
    """The pods that the policy covers with no RunTelemetry, and what it did or would do to any pod."""

    affected_pods: int = Field(0, description="Pods that it changed or warned about, or in Audit mode would.")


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
POLICY_COLUMNS = [
    _column("Mode", "string", ".spec.mode"),
    *_HEALTH,
    _column("Affected", "integer", ".status.affectedPods"),
    _AGE,
    _MESSAGE,
]
