"""A run's state, and in words what is wrong with it and what to do next."""

import re
from collections.abc import Iterator, Sequence

from runtelemetry.api.status import PodCounts, RunState, SinkStatus
from runtelemetry.contract import names
from runtelemetry.contract.reasons import LOSSES, Reason
from runtelemetry.contract.record import NOTHING_WRITTEN
from runtelemetry.controller.runs.kubelet import StartFailure
from runtelemetry.controller.runs.pods import Pod
from runtelemetry.policy import destinations

# An error begins with its class. The codes catch credentials that a service does not even accept.
_ABOUT_RIGHTS = re.compile(
    r"^(Denied|Credentials)Error:|\b(PERMISSION_DENIED|UNAUTHENTICATED|InvalidAccessKeyId|SignatureDoesNotMatch"
    r"|ExpiredToken|InvalidToken|Unable to locate credentials)\b"
)
_ABOUT_QUOTA = re.compile(r"^ThrottledError:|\bRESOURCE_EXHAUSTED\b")
_LOSS_REMEDIES = {reason: loss.remedy for reason, loss in LOSSES.items() if loss.remedy}


def diagnose(pods: PodCounts, sinks: Sequence[SinkStatus], known: Sequence[Pod]) -> tuple[RunState, str]:
    """`known` are the run's pods that the controller still holds. They supply the details."""
    problems = [*_start_problems(pods, known), *_sink_problems(sinks, pods), *_pod_problems(pods, known)]
    state: RunState
    if not (pods.pending or pods.running):
        state = "Incomplete" if pods.incomplete else "Complete"
        if pods.incomplete and not problems:
            problems.append(
                f"{plural(pods.incomplete, 'pod')} did not account for all that was written:"
                " the delivery records in the bucket have each pod's sums."
            )
    elif problems:
        state = "Degraded"
    else:
        state = "Pending" if pods.pending == pods.total else "Running"
    if wrote_nothing(pods):
        paths = next((pod.settings.paths for pod in known if pod.settings), ())
        problems.append(
            f"{NOTHING_WRITTEN} {', '.join(paths) or 'the watched paths'}: the trainer may be logging"
            " to its working directory (runs/, lightning_logs/, its output folder) or straight to a bucket;"
            " point it at $RUNTELEMETRY_DIR, or add its folder to spec.paths."
            " Hugging Face needs report_to=tensorboard; for a bucket, set vertex.source."
        )
    return state, " ".join(problems)


def wrote_nothing(pods: PodCounts) -> bool:
    """Often only one rank writes, so it takes all of them."""
    return 0 < pods.wrote_nothing == pods.total - pods.pending


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cannot_start(failure: StartFailure) -> str:
    remedy = (
        f"let the node pull and run {failure.image}, or create the job again:"
        " unless an enforced policy needs the agent, new pods in this namespace start without it for now"
        if failure.is_about_image
        else "create what it refers to"
    )
    return f"{failure.container} cannot start ({failure.reason}: {failure.message}); {remedy}"


def restart_notes(known: Sequence[Pod]) -> Iterator[str]:
    if pod := next((pod for pod in known if pod.container_restarts and not pod.start_failure), None):
        yield (
            f"The container {names.AGENT_CONTAINER} of {pod.name} was killed and restarted."
            " With restartPolicy OnFailure, the job's controller counts that as a failure."
        )
    if restarts := _latest_restarts(known):
        yield restarts


def _latest_restarts(known: Sequence[Pod]) -> str:
    restarted = [(pod, pod.record) for pod in known if pod.record and pod.record.restarts]
    if not restarted:
        return ""
    pod, record = max(restarted, key=lambda pair: (pair[0].recent_restarts, pair[0].restarted_at))
    times = plural(record.restarts, "time")
    return f"The agent of {pod.name} was restarted {times}, last because {record.last_restart}."


def _start_problems(pods: PodCounts, known: Sequence[Pod]) -> Iterator[str]:
    if pods.blocked and (failure := next(filter(None, (pod.start_failure for pod in known)), None)):
        yield f"In {plural(pods.blocked, 'pod')}, {cannot_start(failure)}."
    if pods.unschedulable:
        yield (
            f"{plural(pods.unschedulable, 'pod')} cannot be scheduled, and the agent's request may be why:"
            " see uncountedRequests, and lower agent.resources or the job's own requests."
        )


def _sink_problems(sinks: Sequence[SinkStatus], pods: PodCounts) -> Iterator[str]:
    for sink in sinks:
        if sink.state == "failing" and (pods.running or pods.incomplete):
            cause = f" ({sink.last_error})" if sink.last_error else ""
            yield f"The {sink.name} sink {'is' if pods.running else 'was'} failing{cause}: {_remedy(sink)}."
        # More time would not have helped a pod that vanished.
        elif pods.incomplete > pods.vanished and any(
            loss.reason == Reason.UNDELIVERED for loss in sink.dropped
        ):
            yield f"The {sink.name} sink had data left when a pod ended: {_why_undelivered(sink)}."
        if reasons := [loss.reason for loss in sink.dropped if loss.reason != Reason.UNDELIVERED]:
            remedies = "; ".join(_LOSS_REMEDIES[reason] for reason in reasons if reason in _LOSS_REMEDIES)
            yield f"The {sink.name} sink dropped data ({', '.join(reasons)}){remedies and f': {remedies}'}."


def _remedy(sink: SinkStatus) -> str:
    """The remedy follows from the error, so that nobody is sent to look at credentials that are fine."""
    destination, error = destinations.of_sink(sink.name), sink.last_error
    if destination and _ABOUT_RIGHTS.search(error):
        return destination.rights_remedy
    if _ABOUT_QUOTA.search(error):
        return "raise the destination's quota, or set a logInterval"
    if destination and error.startswith("MissingError:"):
        return f"check that what spec.{destination.name} names exists"
    if destination and error.startswith("ServiceError:"):
        return f"check spec.{destination.name}, and that the pod can reach it"
    return f"read the log of the {names.AGENT_CONTAINER} container"


def _why_undelivered(sink: SinkStatus) -> str:
    more_time = "raise terminationGracePeriodSeconds to give it time"
    if sink.name == "vertex" and sink.state == "waiting":
        return f"it may have had no instance, so see the VertexReady condition; if that is True, {more_time}"
    return more_time


def _pod_problems(pods: PodCounts, known: Sequence[Pod]) -> Iterator[str]:
    if pods.crash_looping:
        yield f"The agent is in a crash loop in {plural(pods.crash_looping, 'pod')}."
        yield _latest_restarts(known)
    if pods.vanished:
        cause = _latest_restarts([pod for pod in known if pod.ended_at and not pod.has_final_record])
        guess = f"Look for an eviction, a lost node, or restarts of the {names.AGENT_CONTAINER} container."
        if any(pod.settings and pod.settings.identity.kind == "Process" for pod in known):
            guess = "If its folder is still there, `runtelemetry sync` with the same --name sends the rest."
        yield (
            f"{plural(pods.vanished, 'pod')} ended with no final record, so the last data may be missing. "
            + (cause or guess)
        )
    if pods.never_checked_in:
        yield (
            f"{plural(pods.never_checked_in, 'pod')} never checked in, but may still be uploading:"
            f" let pods reach the controller's Service, and read their {names.AGENT_CONTAINER} log."
        )
    if pods.silent:
        yield (
            f"{plural(pods.silent, 'pod')} stopped checking in:"
            f" look at the node, and at the log of the {names.AGENT_CONTAINER} container."
        )
