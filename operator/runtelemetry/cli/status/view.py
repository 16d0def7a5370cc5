"""Statuses as text and as JSON."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from runtelemetry.api.status import Loss, PodCounts, PolicyStatus, RunKey, Summary
from runtelemetry.cli.status import training_view
from runtelemetry.cli.status.pages import Page, Tail
from runtelemetry.cli.status.text import labelled, plain
from runtelemetry.contract.reasons import Reason

if TYPE_CHECKING:
    from runtelemetry.reading.cluster import Report

Tails = Mapping[RunKey, Tail]
_COLOURS = {
    **dict.fromkeys(("True", "Running", "Complete", "ok", "Succeeded", "Healthy"), "green"),
    **dict.fromkeys(("False", "Degraded", "Incomplete", "failing", "Failed", "Stalled", "NonFinite"), "red"),
}
_READINESS = {"True": "Ready", "False": "Not ready", "Unknown": "Not ready yet"}


def as_json(page: Page, tails: Tails) -> list[dict[str, Any]]:
    """Whatever was named, `status.runs` has an entry for each of its runs."""

    def entry(run: Summary) -> dict[str, Any]:
        found = run.as_run_status().as_json()
        if tail := tails.get(run.key):
            found["firstFailure"].update(lastLines=tail.lines, lastLinesProblem=tail.problem)
        return found

    items = [
        (
            each.kind,
            each.namespace,
            each.name,
            each.status.as_json(),
            [page.runs[run.key] for run in each.status.runs],
        )
        for each in page.reports
    ] or [("TrainingRun", run.namespace, run.name, run.as_json(), [run]) for run in page.runs.values()]
    return [
        {
            "kind": kind,
            "namespace": namespace,
            "name": name,
            "status": status | {"runs": list(map(entry, runs))},
        }
        for kind, namespace, name, status, runs in items
    ]


def as_text(page: Page, tails: Tails) -> RenderableType:
    parts: list[RenderableType] = [
        part for report in page.reports for part in ("", *_report(report, page, tails))
    ]
    for run in () if page.reports else page.runs.values():
        parts += [
            "",
            _heading(run, with_namespace=False),
            *(_indented(part, 1) for part in _run(run, tails, in_full=True)),
        ]
    parts = parts[1:] or [plain(f"No RunTelemetry in {page.scope}. Try -n, -A or `runtelemetry runs`.")]
    return Group(*parts, *(labelled("Note", remark, "yellow") for remark in page.remarks))


def _indented(part: RenderableType, depth: int) -> Padding:
    return Padding(part, (0, 0, 0, 2 * depth), expand=False)


def _report(report: "Report", page: Page, tails: Tails) -> Iterator[RenderableType]:
    status = report.status
    ready = next((each.status for each in status.conditions if each.type == "Ready"), "Unknown")
    name = "/".join(filter(None, (report.namespace, report.name)))
    readiness = plain(_READINESS[ready], _COLOURS.get(ready, "yellow"))
    yield Text("  ").join([plain(f"{report.kind} {name}", "bold"), readiness])
    yield from (_indented(line, 1) for line in _remarks(report))
    for run in (page.runs[each.key] for each in status.runs):
        yield ""
        yield _indented(_heading(run, with_namespace=not report.namespace), 1)
        yield from (_indented(part, 2) for part in _run(run, tails, in_full=False))
    if status.omitted_runs:
        yield _indented(plain(f"and {status.omitted_runs:,} more runs, which `runtelemetry runs` lists"), 1)


def _remarks(report: "Report") -> Iterator[Text]:
    status = report.status
    if status.observed_generation < report.generation:
        yield labelled(
            "Next", "The controller has not seen this spec. If that lasts, see whether it runs.", "yellow"
        )
    for each in status.conditions:
        if each.type == "Ready" and (each.status != "True" or not status.runs):
            yield labelled("Next" if each.status == "True" else each.reason, each.message, "yellow")
        elif each.status == "False" and (
            each.type in ("Injected", "Consistent") or (each.type == "VertexReady" and not report.namespace)
        ):
            yield labelled(each.reason, each.message, "yellow")
    if status.uninjected.pods:
        yield labelled("Uninjected", ", ".join(status.uninjected.pods), "yellow")
    for notice in status.notices:
        reach = f" (pods: {notice.pods:,}, such as {notice.example})" if notice.pods else ""
        yield labelled(notice.reason, notice.message + reach, "yellow")
    for violation in status.violations if isinstance(status, PolicyStatus) else ():
        verdict = "Refused" if violation.refused else "Enforce would refuse"
        yield labelled(
            f"{verdict} {violation.workload}", violation.message, "red" if violation.refused else "yellow"
        )
    if added := status.uncounted_requests:
        yield labelled("Added to requests, and not counted by Kueue", f"{added.cpu} CPU, {added.memory}")


def _heading(run: Summary, with_namespace: bool) -> Text:
    name = f"{run.namespace}/{run.title}" if with_namespace else run.title
    states = (plain(state, _COLOURS.get(state, "yellow")) for state in (run.state, run.health) if state)
    return Text("  ").join([plain(f"{run.kind} {name}", "bold"), *states])


def _pods(pods: PodCounts) -> str:
    counts = ((state, getattr(pods, state)) for state in ("pending", "running", "complete", "incomplete"))
    return ", ".join(f"{count:,} {state}" for state, count in counts if count)


def _run(run: Summary, tails: Tails, in_full: bool) -> Iterator[RenderableType]:
    yield from (plain(link, "cyan") for link in (run.location, run.link) if link)
    yield from training_view.vital_signs(run)
    if run.failure:
        yield from training_view.failure(run, run.failure, tails.get(run.key))
    if in_full:
        yield from training_view.details(run)
    delivery = plain(run.delivery, _COLOURS.get(run.delivery, "yellow"))
    yield Text.assemble(
        ("Delivery: ", "dim"), delivery, plain(f"  pods: {_pods(run.pods)}" * bool(run.pods.total))
    )
    if run.sinks:
        yield _sinks(run)
    for sink in run.sinks:
        yield from (labelled(f"Lost from {sink.name}", _loss(loss), "red") for loss in sink.dropped)
        # On a shared volume each pod leaves its siblings' files alone. That matters only if one fell short.
        skipped = (
            loss for loss in sink.skipped if loss.reason != Reason.LEFT_TO_ANOTHER_POD or run.pods.incomplete
        )
        yield from (labelled(f"Left out of {sink.name}", _loss(loss)) for loss in skipped)
    yield from (
        labelled("Note", note) for note in (*run.notes, *(n for sink in run.sinks for n in sink.notes))
    )
    if run.console == "Hints":
        yield labelled(
            "Note", "console settings are only hints to tqdm; ConsoleNotLimited says why", "yellow"
        )
    if run.message:
        yield labelled("Next", run.message, "yellow")


def _sinks(run: Summary) -> Table:
    table = Table("SINK", "STATE", box=None, pad_edge=False, header_style="dim")
    for heading in ("LAST STEP", "SENT", "PENDING", "LAG", "LOST"):
        table.add_column(heading, justify="right")
    for sink in run.sinks:
        lost = sum(loss.count for loss in sink.dropped)
        unused = sink.state == "waiting" and run.ended_at and not (sink.dropped or run.pods.vanished)
        table.add_row(
            plain(sink.name),
            plain("unused", "dim") if unused else plain(sink.state, _COLOURS.get(sink.state, "yellow")),
            "-" if sink.last_step is None else f"{sink.last_step:,}",
            decimal(sink.sent_bytes),
            decimal(sink.pending_bytes) if sink.pending_bytes else "-",
            f"{sink.lag_seconds:,} s",
            plain(f"{lost:,}", "red" if sink.dropped else ""),
        )
    return table


def _loss(loss: Loss) -> str:
    size = f" ({decimal(loss.bytes)})" if loss.bytes else ""
    examples = f", such as {', '.join(loss.examples)}" if loss.examples else ""
    return f"{loss.count:,} {loss.reason}{size}{examples}"
