"""Turns what is known about a resource into its status. Pure, and bounded whatever the number of pods."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, zip_longest
from typing import Any

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry, Telemetry
from runtelemetry.api.status import (
    MAX_NAMED_PODS,
    MAX_NOTICES,
    MAX_RUNS,
    MAX_VIOLATIONS,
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
from runtelemetry.controller.runs.diagnosis import cannot_start
from runtelemetry.controller.runs.pods import Moment, Pod
from runtelemetry.controller.runs.run import count
from runtelemetry.controller.state.resources import Findings, Review, Tracked
from runtelemetry.controller.status import conditions
from runtelemetry.policy import merge, scope
from runtelemetry.policy.review import contradictions, review_resource
from runtelemetry.runs.training import whole_second
from runtelemetry.templates import render
from runtelemetry.vertex.provisioning import Outcome, Progress

MAX_RUNS_BYTES = 128 * 1024
_LONGEST_NOTICE = 1000
_EFFECTS = {
    "Enforce": "In force.",
    "Warn": "In Warn mode: it applies all that it can, and `violations` lists what Enforce would refuse.",
    "Audit": "In Audit mode: the notices and `violations` say what Enforce would do.",
}
_VERTEX_PAGE = "https://console.cloud.google.com/vertex-ai/experiments"


def runs_of(tracked: Tracked, moment: Moment, fresh_seconds: float = 0) -> list[RunStatus]:
    """The runs under way, then those that have ended; in each group the most recent first."""
    summaries = filter(None, (run.report(moment, fresh_seconds) for run in tracked.runs.values()))
    return sorted((each.as_run_status() for each in summaries), key=_recency, reverse=True)


def review(tracked: Tracked, policies: Sequence[ClusterTelemetryPolicy]) -> Review | None:
    """`policies` are the namespace's. None for a spec that did not parse."""
    resource = tracked.stored.parsed if tracked.stored else None
    if not isinstance(resource, RunTelemetry):
        return None
    namespace = tracked.key.namespace
    spec = merge.resolve(resource.spec, scope.for_resource(policies), namespace).spec
    # A policy that selects pods by label may be what gives them a Vertex project.
    pod = next((pod for pod in tracked.pods.values() if pod.settings and pod.settings.vertex), None)
    if pod and not spec.vertex:
        spec = merge.resolve(resource.spec, scope.for_pod(policies, pod.labels), namespace).spec
    return Review(spec, *review_resource(resource, namespace, policies))


def resource_status(
    tracked: Tracked, review: Review | None, runs: Sequence[RunStatus], moment: Moment
) -> RunTelemetryStatus:
    notices = tracked.concerns("", [*review.refusals, *review.notices]) if review else []
    status = RunTelemetryStatus(**_shared(tracked, _readiness(tracked, review), notices, runs, moment))
    spec, progress = review.spec if review else Telemetry(), tracked.progress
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
        render(spec.storage.url or "", {"namespace": tracked.key.namespace}) if spec.storage else "",
    ]
    status.link = next(filter(None, links), "")
    return status


def policy_status(
    tracked: Tracked,
    policies: Sequence[ClusterTelemetryPolicy],
    vertex: Iterable[Outcome],
    runs: Sequence[RunStatus],
    moment: Moment,
) -> PolicyStatus:
    """`vertex` is how the instances of the namespaces with runs stand."""
    assert tracked.stored
    policy = tracked.stored.parsed
    if isinstance(policy, ClusterTelemetryPolicy):
        effect = _EFFECTS[policy.spec.mode]
        worst = min(vertex, key=lambda outcome: (outcome.ready, outcome.message), default=None)
        # One namespace's instance says little about the whole policy, so it does not reach Ready.
        readiness = [
            *conditions.ready(effect, None),
            conditions.consistent(list(contradictions(policy, policies))),
            *([conditions.vertex_ready(worst, ())] if worst else []),
        ]
    else:
        readiness = conditions.stalled("InvalidSpec", tracked.stored.problem)
    affected = tracked.unlabelled.affected + len(_present(tracked))
    violations = tracked.unlabelled.violations
    return PolicyStatus(
        **_shared(tracked, readiness, [], runs, moment),
        affected_pods=affected,
        violations=violations[:MAX_VIOLATIONS],
        omitted_violations=len(violations[MAX_VIOLATIONS:]),
    )


def _readiness(tracked: Tracked, review: Review | None) -> list[Condition]:
    assert tracked.stored
    if review is None:
        return conditions.stalled("InvalidSpec", tracked.stored.problem)
    if review.refusals:
        return conditions.stalled("PolicyViolation", "; ".join(each.message for each in review.refusals))
    if (useless := merge.no_destination(tracked.key.name)) in review.notices:
        return conditions.stalled(useless.reason, useless.message)
    vertex = None
    if review.spec.vertex:
        vertex = conditions.vertex_ready(tracked.vertex, tracked.reported.conditions)
    return conditions.ready(f"Label a job with {names.NAME_LABEL}={tracked.key.name} to cover it.", vertex)


def _shared(
    tracked: Tracked,
    readiness: list[Condition],
    spec_notices: list[Notice],
    runs: Sequence[RunStatus],
    moment: Moment,
) -> dict[str, Any]:
    assert tracked.stored
    findings = _findings(tracked)
    injected = [pod for pod in _present(tracked) if pod.settings and tracked.owns(pod)]
    uninjected = Uninjected(count=len(findings.uninjected), pods=sorted(findings.uninjected)[:MAX_NAMED_PODS])
    by_reach = sorted(findings.notices, key=lambda each: (-findings.notices[each], each.message))
    notices = list(dict.fromkeys([*spec_notices, *by_reach]))
    listed = _choose(runs)
    unlisted = {run.key for run in runs} - {run.key for run in listed}
    return {
        "observed_generation": tracked.stored.generation,
        "conditions": conditions.stamped(
            [*readiness, conditions.injected(uninjected), conditions.delivering(runs)],
            tracked.reported.conditions,
            tracked.stored.generation,
            whole_second(moment.now),
        ),
        "pods": PodCounts(**count(injected, moment)),
        "uninjected": uninjected,
        "uncounted_requests": _added_requests(injected),
        "notices": [_notice_status(notice, findings) for notice in notices[:MAX_NOTICES]],
        "omitted_notices": len(notices[MAX_NOTICES:]),
        "runs": listed,
        "omitted_runs": sum(bool(tracked.runs[key].pods) for key in unlisted),
    }


def _present(tracked: Tracked) -> list[Pod]:
    return [pod for pod in tracked.pods.values() if pod.deleted_at is None]


def _findings(tracked: Tracked) -> Findings:
    seen = tracked.unlabelled
    findings = Findings(seen.affected, seen.uninjected.copy(), seen.notices.copy(), seen.examples.copy())
    # A Job may delete a pod that cannot start at once, and its owner must still hear why.
    for pod in (pod for pod in tracked.pods.values() if pod.deleted_at is None or pod.start_failure):
        notices = list(pod.admission.notices if pod.admission else ())
        if pod.start_failure:  # A pod that has failed like this is in no run.
            notices.append(Notice("AgentCannotStart", cannot_start(pod.start_failure)))
        notices = tracked.concerns(pod.resource, notices)
        findings.add(pod.full_name, notices, pod.is_uninjected and tracked.owns(pod))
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
    return run.ended_at is None, run.ended_at or run.started_at, run.started_at, run.key


def _choose(runs: Sequence[RunStatus]) -> list[RunStatus]:
    """Taking turns keeps a crowd of live runs from hiding the one that just failed, and the reverse."""
    live = sorted((run for run in runs if run.ended_at is None), key=lambda run: not run.message)
    ended = [run for run in runs if run.ended_at is not None]
    in_turn = [run for pair in zip_longest(live, ended) for run in pair if run][:MAX_RUNS]
    sizes = accumulate(len(run.model_dump_json().encode()) for run in in_turn)
    fitting = [run for run, size in zip(in_turn, sizes, strict=True) if size <= MAX_RUNS_BYTES]
    return sorted(fitting or in_turn[:1], key=_recency, reverse=True)
