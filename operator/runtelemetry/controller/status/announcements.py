"""Which changes of status deserve an Event."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from runtelemetry.api.status import RunStatus, Status
from runtelemetry.controller.runs.diagnosis import plural, wrote_nothing
from runtelemetry.controller.state.resources import RunKey, run_key
from runtelemetry.controller.status.conditions import VERTEX_READY

MOST_AT_ONCE = 10


class Announcement(NamedTuple):
    is_warning: bool
    reason: str
    message: str


def phases(runs: Sequence[RunStatus]) -> dict[RunKey, str]:
    return {run_key(run): _phase(run) for run in runs}


def of_change(
    old: Status, new: Status, told: Mapping[RunKey, str], runs: Sequence[RunStatus], since: float
) -> list[Announcement]:
    """`told` has the phases already announced. Runs from before `since` were an earlier controller's."""
    before = {**phases(old.runs), **told}
    news = [run for run in runs if run_key(run) in before or run.started_at.timestamp() >= int(since)]
    found = [*_of_status(old, new), *filter(None, (_of_run(run, before.get(run_key(run))) for run in news))]
    found.sort(key=lambda each: not each.is_warning)
    if rest := found[MOST_AT_ONCE:]:
        message = f"{plural(len(rest), 'more change')} came at once; see `runtelemetry status`."
        return [*found[:MOST_AT_ONCE], Announcement(rest[0].is_warning, "ManyChanges", message)]
    return found


def _of_status(old: Status, new: Status) -> Iterator[Announcement]:
    known = {(each.type, each.reason) for each in old.conditions}
    changed = [each for each in new.conditions if (each.type, each.reason) not in known]
    # Ready repeats a failure of VertexReady, and once is enough.
    yield from dict.fromkeys(
        Announcement(each.status == "False", each.reason, each.message)
        for each in changed
        if (each.type in ("Ready", VERTEX_READY) and each.status != "Unknown")
        or (each.type == "Injected" and each.status == "False")
    )
    noticed = {each.message for each in old.notices}
    for notice in new.notices:
        if notice.message not in noticed and not old.omitted_notices:
            yield Announcement(True, notice.reason, notice.message)


def _phase(run: RunStatus) -> str:
    return "WroteNothing" if run.state in ("Running", "Complete") and wrote_nothing(run.pods) else run.state


def _of_run(run: RunStatus, before: str | None) -> Announcement | None:
    phase = _phase(run)
    if phase in (before, "Pending"):
        return None
    name = f"Run {run.namespace}/{run.name}"
    where = " and ".join(filter(None, (run.location, run.link)))
    if phase == "Complete":
        delivered = f"{name} delivered everything{where and f' to {where}'}."
        if failure := run.first_failure:
            delivered += f" Rank {failure.rank} failed first, with exit code {failure.exit_code}."
        return Announcement(False, "RunComplete", delivered)
    if phase != "Running":
        return Announcement(True, f"Run{phase}", f"{name}: {run.message}")
    if before in ("Degraded", "WroteNothing"):
        return Announcement(False, "RunRecovered", f"{name} is delivering again.")
    return Announcement(False, "RunStarted", f"{name} has started{where and f'; its data goes to {where}'}.")
