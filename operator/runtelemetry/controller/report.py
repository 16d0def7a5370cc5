"""Turns what is known about a subject into its status. Pure, and bounded whatever the number of pods."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, zip_longest
from typing import Any

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry, Telemetry
from runtelemetry.api.status import (
    MAX_NAMED_PODS,
    MAX_NOTICES,
    MAX_RUNS,
    AddedRequests,
    Condition,
    NoticeStatus,
    PodCounts,
    PolicyStatus,
    RunStatus,
    RunTelemetryStatus,
    Uninjected,
    VertexStatus,
)
from runtelemetry.contract import names
from runtelemetry.contract.admission import Notice
from runtelemetry.controller import conditions
from runtelemetry.controller.pods import Moment, Pod
from runtelemetry.controller.runs import count, whole_second
from runtelemetry.controller.subject import Findings, Review, Subject, run_key
from runtelemetry.policy import merge, scope
from runtelemetry.policy.review import review_resource
from runtelemetry.templates import render
from runtelemetry.vertex.provisioning import Outcome, Progress

MAX_RUNS_BYTES = 128 * 1024
_LONGEST_NOTICE = 1000
_VERTEX_PAGE = "https://console.cloud.google.com/vertex-ai/experiments"


def runs_of(subject: Subject, moment: Moment) -> list[RunStatus]:
    """Those under way, then those that have ended; in each group the most recent first."""
    runs = filter(None, (run.report(moment) for run in subject.runs.values()))
    return sorted(runs, key=_recency, reverse=True)


def review(subject: Subject, policies: Sequence[ClusterTelemetryPolicy]) -> Review | None:
    """`policies` are the namespace's. None for a spec that did not parse."""
    resource = subject.stored.parsed if subject.stored else None
    if not isinstance(resource, RunTelemetry):
        return None
    namespace = subject.key.namespace
    spec = merge.resolve(resource.spec, scope.for_resource(policies), namespace).spec
    # A policy that selects pods by label may be what gives them a Vertex project.
    pod = next((pod for pod in subject.pods.values() if pod.settings and pod.settings.vertex), None)
    if pod and not spec.vertex:
        spec = merge.resolve(resource.spec, scope.for_pod(policies, pod.labels), namespace).spec
    return Review(spec, *review_resource(resource, namespace, policies))


def resource_status(
    subject: Subject, review: Review | None, runs: Sequence[RunStatus], moment: Moment
) -> RunTelemetryStatus:
    notices = [*review.refusals, *review.notices] if review else []
    status = RunTelemetryStatus(**_shared(subject, _readiness(subject, review), notices, runs, moment))
    spec, progress = review.spec if review else Telemetry(), subject.progress
    if spec.vertex or (review is None and progress != Progress()):
        status.vertex = VertexStatus(
            tensorboard=progress.tensorboard,
            operation=progress.operation,
            requested_at=progress.requested_at,
            link=f"{_VERTEX_PAGE}?project={spec.vertex.project}" if spec.vertex else "",
        )
    links = [
        runs[0].link if runs else "",
        status.vertex.link if status.vertex else "",
        runs[0].location if runs else "",
        render(spec.storage.url or "", {"namespace": subject.key.namespace}) if spec.storage else "",
    ]
    status.link = next(filter(None, links), "")
    return status


def policy_status(
    subject: Subject, vertex: Iterable[Outcome], runs: Sequence[RunStatus], moment: Moment
) -> PolicyStatus:
    """`vertex` is how the instances of the namespaces with runs stand."""
    assert subject.stored
    policy = subject.stored.parsed
    if isinstance(policy, ClusterTelemetryPolicy):
        effect = "In force." if policy.enforced else "In Audit mode: the notices say what Enforce would do."
        worst = min(vertex, key=lambda outcome: (outcome.ready, outcome.message), default=None)
        # One namespace's instance is no verdict on the whole policy, so it does not reach Ready.
        readiness = [
            *conditions.ready(effect, None),
            *([conditions.vertex_ready(worst, ())] if worst else []),
        ]
    else:
        readiness = conditions.stalled("InvalidSpec", subject.stored.problem)
    affected = subject.swept.affected + len(_present(subject))
    return PolicyStatus(**_shared(subject, readiness, [], runs, moment), affected_pods=affected)


def _readiness(subject: Subject, review: Review | None) -> list[Condition]:
    assert subject.stored
    if review is None:
        return conditions.stalled("InvalidSpec", subject.stored.problem)
    if review.refusals:
        return conditions.stalled("PolicyViolation", "; ".join(each.message for each in review.refusals))
    if (useless := merge.no_destination(subject.key.name)) in review.notices:
        return conditions.stalled(useless.reason, useless.message)
    vertex = None
    if review.spec.vertex:
        vertex = conditions.vertex_ready(subject.vertex, subject.reported.conditions)
    return conditions.ready(f"Label a job with {names.NAME_LABEL}={subject.key.name} to cover it.", vertex)


def _shared(
    subject: Subject,
    readiness: list[Condition],
    spec_notices: list[Notice],
    runs: Sequence[RunStatus],
    moment: Moment,
) -> dict[str, Any]:
    assert subject.stored
    findings = _findings(subject)
    injected = [pod for pod in _present(subject) if pod.settings and subject.owns(pod)]
    uninjected = Uninjected(count=len(findings.uninjected), pods=sorted(findings.uninjected)[:MAX_NAMED_PODS])
    by_reach = sorted(findings.notices, key=lambda each: (-findings.notices[each], each.message))
    notices = list(dict.fromkeys([*spec_notices, *by_reach]))
    listed = _choose(runs)
    unlisted = set(map(run_key, runs)) - set(map(run_key, listed))
    return {
        "observed_generation": subject.stored.generation,
        "conditions": conditions.stamped(
            [*readiness, conditions.injected(uninjected), conditions.delivering(runs)],
            subject.reported.conditions,
            subject.stored.generation,
            whole_second(moment.now),
        ),
        "pods": PodCounts(**count(injected, moment)),
        "uninjected": uninjected,
        "uncounted_requests": _added_requests(injected),
        "notices": [_notice_status(notice, findings) for notice in notices[:MAX_NOTICES]],
        "omitted_notices": len(notices[MAX_NOTICES:]),
        "runs": listed,
        "omitted_runs": sum(bool(subject.runs[key].pods) for key in unlisted),
    }


def _present(subject: Subject) -> list[Pod]:
    return [pod for pod in subject.pods.values() if pod.deleted_at is None]


def _findings(subject: Subject) -> Findings:
    swept = subject.swept
    findings = Findings(swept.affected, swept.uninjected.copy(), swept.notices.copy(), swept.examples.copy())
    for pod in _present(subject):
        notices = subject.concerns(pod.resource, pod.admission.notices if pod.admission else ())
        findings.add(pod.full_name, notices, pod.is_uninjected and subject.owns(pod))
    return findings


def _notice_status(notice: Notice, findings: Findings) -> NoticeStatus:
    return NoticeStatus(
        reason=notice.reason[:_LONGEST_NOTICE],
        message=notice.message[:_LONGEST_NOTICE],
        policy=notice.policy[:_LONGEST_NOTICE],
        pods=findings.notices[notice],
        example=findings.examples.get(notice, ""),
    )


def _added_requests(pods: Iterable[Pod]) -> AddedRequests | None:
    admissions = [pod.admission for pod in pods if pod.admission and pod.ended_at is None]
    millicores = sum(each.added_millicores for each in admissions)
    memory = sum(each.added_memory_bytes for each in admissions)
    return (
        AddedRequests(cpu=f"{millicores}m", memory=f"{-(-memory // 2**20)}Mi")
        if millicores or memory
        else None
    )


def _recency(run: RunStatus) -> tuple[object, ...]:
    return run.ended_at is None, run.ended_at or run.started_at, run.started_at, run_key(run)


def _choose(runs: Sequence[RunStatus]) -> list[RunStatus]:
    """Taking turns keeps a crowd of live runs from hiding the one that just failed, and the reverse."""
    live = sorted((run for run in runs if run.ended_at is None), key=lambda run: not run.message)
    ended = [run for run in runs if run.ended_at is not None]
    in_turn = [run for pair in zip_longest(live, ended) for run in pair if run][:MAX_RUNS]
    sizes = accumulate(len(run.model_dump_json().encode()) for run in in_turn)
    fitting = [run for run, size in zip(in_turn, sizes, strict=True) if size <= MAX_RUNS_BYTES]
    return sorted(fitting or in_turn[:1], key=_recency, reverse=True)
