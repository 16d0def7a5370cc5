"""Which changes of status deserve an Event."""

from collections.abc import Iterator
from typing import NamedTuple

from runtelemetry.api.status import Failure, PolicyStatus, Status, Summary
from runtelemetry.controller.runs.diagnosis import plural, wrote_nothing
from runtelemetry.controller.status.conditions import VERTEX_READY

MOST_AT_ONCE = 10


class Announcement(NamedTuple):
    is_warning: bool
    reason: str
    message: str


def of_change(old: Status, new: Status) -> list[Announcement]:
    """About a RunTelemetry or a policy."""
    found = sorted(_of_status(old, new), key=lambda each: not each.is_warning)
    if rest := found[MOST_AT_ONCE:]:
        message = f"{plural(len(rest), 'more change')} came at once; see `runtelemetry status`."
        return [*found[:MOST_AT_ONCE], Announcement(rest[0].is_warning, "ManyChanges", message)]
    return found


def of_run(old: Summary | None, new: Summary) -> list[Announcement]:
    return [*_of_delivery(old, new), *_of_training(old, new), *_of_health(old, new)]


def failure_text(failure: Failure) -> str:
    who = f"{'Suspect: rank' if failure.suspect else 'Rank'} {failure.rank}"
    where = f" on {failure.node}" if failure.node else ""
    what = f"{failure.kind}: {failure.line}" if failure.kind else f"exit code {failure.exit_code}"
    return f"{who}{where}, {what}"


def _of_status(old: Status, new: Status) -> Iterator[Announcement]:
    known = {(each.type, each.reason) for each in old.conditions}
    changed = [each for each in new.conditions if (each.type, each.reason) not in known]
    # Ready repeats a failure of VertexReady, and once is enough.
    yield from dict.fromkeys(
        Announcement(each.status == "False", each.reason, each.message)
        for each in changed
        if (each.type in ("Ready", VERTEX_READY) and each.status != "Unknown")
        or (each.type in ("Injected", "Consistent") and each.status == "False")
    )
    noticed = {each.message for each in old.notices}
    for notice in new.notices:
        if notice.message not in noticed and not old.omitted_notices:
            yield Announcement(True, notice.reason, notice.message)
    if isinstance(new, PolicyStatus):
        told = {each.workload for each in getattr(old, "violations", ()) if each.refused}
        for each in new.violations:
            if each.refused and each.workload not in told:
                yield Announcement(True, "WorkloadRefused", f"{each.workload}: {each.message}")


def _phase(run: Summary) -> str:
    is_quiet = run.delivery in ("Running", "Complete") and wrote_nothing(run.pods)
    return "WroteNothing" if is_quiet else run.delivery


def _of_delivery(old: Summary | None, run: Summary) -> Iterator[Announcement]:
    before, phase = old and _phase(old), _phase(run)
    name, where = f"Run {run.title}", " and ".join(filter(None, (run.location, run.link)))
    if phase in (before, "Pending") or (phase == "Complete" and run.state == "Failed"):
        return
    if phase == "Complete":
        yield Announcement(False, "RunComplete", f"{name} delivered everything{where and f' to {where}'}.")
    elif phase != "Running":
        yield Announcement(True, f"Run{phase}", f"{name}: {run.message}")
    elif before in ("Degraded", "WroteNothing"):
        yield Announcement(False, "RunRecovered", f"{name} is delivering again.")
    else:
        yield Announcement(
            False, "RunStarted", f"{name} has started{where and f'; its data goes to {where}'}."
        )


def _of_training(old: Summary | None, run: Summary) -> Iterator[Announcement]:
    is_new = old is None or old.state != run.state
    if run.state == "Failed" and run.failure and is_new:
        yield Announcement(True, "RunFailed", f"Run {run.title} failed. {failure_text(run.failure)}")
    elif run.state == "Stopped" and is_new:
        yield Announcement(False, "RunStopped", f"Run {run.title} was stopped. {run.state_message}")
    elif (
        run.failure
        and old
        and old.attempts < run.attempts == run.failure.attempt + 2
        and old.state != "Failed"
    ):
        yield Announcement(
            True, "RunRestarted", f"Run {run.title} is trying again. {failure_text(run.failure)}"
        )


def _of_health(old: Summary | None, run: Summary) -> Iterator[Announcement]:
    before = {each.type for each in (old.conditions if old else ()) if each.status == "True"}
    for each in run.conditions:
        if each.status == "True" and each.type not in before:
            yield Announcement(True, f"Run{each.type}", f"Run {run.title} is {each.type}. {each.message}")
    if before and run.health == "Healthy":
        yield Announcement(False, "RunHealthy", f"Run {run.title} is healthy again.")
