"""Statuses as text and as JSON. Whatever came from the cluster goes in as Text, never as markup."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from runtelemetry.api.status import Failure, Loss, PodCounts, RunStatus
from runtelemetry.cli.status.archives import Tail
from runtelemetry.cli.status.reader import Report
from runtelemetry.contract.reasons import Reason

Tails = Mapping[str, Tail]

_COLOURS = {
    **dict.fromkeys(("True", "Running", "Complete", "ok"), "green"),
    **dict.fromkeys(("False", "Degraded", "Incomplete", "failing"), "red"),
}
_READINESS = {"True": "Ready", "False": "Not ready", "Unknown": "Not ready yet"}


def printable(text: str) -> str:
    """Without the control characters by which a pod could drive the reader's terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def as_json(reports: list[Report], tails: Tails) -> list[dict[str, Any]]:
    found = []
    for report in reports:
        status = report.status.as_json()
        for failure in (run.get("firstFailure", {}) for run in status["runs"]):
            if tail := tails.get(failure.get("consoleArchive", "")):
                failure.update(lastLines=tail.lines, lastLinesProblem=tail.problem)
        found.append(
            {"kind": report.kind, "namespace": report.namespace, "name": report.name, "status": status}
        )
    return found


def as_text(reports: list[Report], tails: Tails, scope: str) -> RenderableType:
    if not reports:
        return _text(f"No RunTelemetry and no run in {scope}. Try -n or -A.")
    parts = [part for report in reports for part in ("", *_report(report, tails))]
    return Group(*parts[1:])


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style, overflow="fold")


def _indented(part: RenderableType, depth: int) -> Padding:
    return Padding(part, (0, 0, 0, 2 * depth), expand=False)


def _line(label: str, text: str, style: str = "dim") -> Text:
    return Text.assemble(_text(f"{label}: ", style), _text(text), overflow="fold")


def _report(report: Report, tails: Tails) -> Iterator[RenderableType]:
    status = report.status
    ready = next((each.status for each in status.conditions if each.type == "Ready"), "Unknown")
    name = "/".join(filter(None, (report.namespace, report.name)))
    readiness = _text(_READINESS[ready], _COLOURS.get(ready, "yellow"))
    yield Text("  ").join([_text(f"{report.kind} {name}", "bold"), readiness])
    yield from (_indented(line, 1) for line in _remarks(report))
    for run in status.runs:
        yield ""
        yield _indented(_heading(run, report), 1)
        yield from (_indented(part, 2) for part in _run(run, tails))
    if status.omitted_runs:
        yield _indented(_text(f"and {status.omitted_runs:,} more runs, for which status has no room"), 1)


def _remarks(report: Report) -> Iterator[Text]:
    status = report.status
    if status.observed_generation < report.generation:
        yield _line(
            "Next", "The controller has not seen this spec. If that lasts, see whether it runs.", "yellow"
        )
    for each in status.conditions:
        if each.type == "Ready" and (each.status != "True" or not status.runs):
            yield _line("Next" if each.status == "True" else each.reason, each.message, "yellow")
        elif each.status == "False" and (
            each.type == "Injected" or (each.type == "VertexReady" and not report.namespace)
        ):
            yield _line(each.reason, each.message, "yellow")
    if status.uninjected.pods:
        yield _line("Uninjected", ", ".join(status.uninjected.pods), "yellow")
    for notice in status.notices:
        reach = f" (pods: {notice.pods:,}, such as {notice.example})" if notice.pods else ""
        yield _line(notice.reason, notice.message + reach, "yellow")
    if added := status.uncounted_requests:
        yield _line("Added to requests, and not counted by Kueue", f"{added.cpu} CPU, {added.memory}")


def _heading(run: RunStatus, report: Report) -> Text:
    name = run.name if report.namespace else f"{run.namespace}/{run.name}"
    state = _text(run.state, _COLOURS.get(run.state, "yellow"))
    parts = [_text(f"{run.kind} {name}", "bold"), state, _text(f"pods: {_pods(run.pods)}")]
    if run.first_failure:
        # The state is that of delivery, and "Complete" alone would read as the job's success.
        parts[1] = Text.assemble("delivery: ", state)
        parts.append(_text(f"failed trainers: {run.pods.failed:,}", "red"))
    return Text("  ").join(parts)


def _pods(pods: PodCounts) -> str:
    counts = ((state, getattr(pods, state)) for state in ("pending", "running", "complete", "incomplete"))
    return ", ".join(f"{count:,} {state}" for state, count in counts if count)


def _run(run: RunStatus, tails: Tails) -> Iterator[RenderableType]:
    yield from (_text(link, "cyan") for link in (run.location, run.link) if link)
    if run.sinks:
        yield _sinks(run)
    for sink in run.sinks:
        yield from (_line(f"Lost from {sink.name}", _loss(loss), "red") for loss in sink.dropped)
        # On a shared volume each pod leaves its siblings' files alone. That matters only if one fell short.
        skipped = (
            loss for loss in sink.skipped if loss.reason != Reason.LEFT_TO_ANOTHER_POD or run.pods.incomplete
        )
        yield from (_line(f"Left out of {sink.name}", _loss(loss)) for loss in skipped)
    yield from (_line("Note", note) for note in (*run.notes, *(n for sink in run.sinks for n in sink.notes)))
    if run.console == "Hints":
        yield _line("Note", "console settings are only hints to tqdm; ConsoleNotLimited says why", "yellow")
    if run.first_failure:
        yield from _failure(run.first_failure, tails)
    if run.message:
        yield _line("Next", run.message, "yellow")


def _sinks(run: RunStatus) -> Table:
    table = Table("SINK", "STATE", box=None, pad_edge=False, header_style="dim")
    for heading in ("LAST STEP", "SENT", "PENDING", "LAG", "LOST"):
        table.add_column(heading, justify="right")
    for sink in run.sinks:
        lost = sum(loss.count for loss in sink.dropped)
        unused = sink.state == "waiting" and run.ended_at and not (sink.dropped or run.pods.vanished)
        table.add_row(
            _text(sink.name),
            _text("unused", "dim") if unused else _text(sink.state, _COLOURS.get(sink.state, "yellow")),
            "-" if sink.last_step is None else f"{sink.last_step:,}",
            decimal(sink.sent_bytes),
            decimal(sink.pending_bytes) if sink.pending_bytes else "-",
            f"{sink.lag_seconds:,} s",
            _text(f"{lost:,}", "red" if sink.dropped else ""),
        )
    return table


def _loss(loss: Loss) -> str:
    size = f" ({decimal(loss.bytes)})" if loss.bytes else ""
    examples = f", such as {', '.join(loss.examples)}" if loss.examples else ""
    return f"{loss.count:,} {loss.reason}{size}{examples}"


def _failure(failure: Failure, tails: Tails) -> Iterator[RenderableType]:
    cause = f" ({failure.reason})" if failure.reason not in ("", "Error") else ""
    when = f"{failure.at:%Y-%m-%d %H:%M:%S} UTC"
    yield _line(
        "Failed first",
        f"rank {failure.rank}, pod {failure.pod}, exit code {failure.exit_code}{cause}, {when}",
        "red",
    )
    tail = tails.get(failure.console_archive)
    if not failure.console_archive:
        yield _line(
            "Last lines", "not archived; that takes spec.storage, spec.console and a container command"
        )
    elif tail is None:
        yield _line("Last lines", "name this run to have them shown")
    elif tail.problem:
        yield _line("Last lines", tail.problem)
    else:
        yield from (Text.assemble(("| ", "dim"), _text(line), overflow="fold") for line in tail.lines)
