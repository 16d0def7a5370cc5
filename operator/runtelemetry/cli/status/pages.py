"""Gathers what `status` shows: some resources with their runs, or one run."""

from typing import TYPE_CHECKING, NamedTuple

from runtelemetry.api.status import Failure, RunKey, Summary
from runtelemetry.errors import LookupFailedError, ServiceError
from runtelemetry.reading import console, local_runs
from runtelemetry.reading.files import RunFiles
from runtelemetry.reading.lookup import Lookup, Where, as_url, store_of
from runtelemetry.runs import signatures

if TYPE_CHECKING:
    from runtelemetry.reading.cluster import Report

MOST_FAILURES = 3  # Each costs requests to a store. Naming a run always gets its own.
_LINES = 20
_SEARCHED_BYTES = 64 * 1024


class Page(NamedTuple):
    reports: list["Report"]
    runs: dict[RunKey, Summary]  # With no report, these are what was asked for.
    scope: str = ""
    remarks: tuple[str, ...] = ()


class Tail(NamedTuple):
    """The lines that explain a failure."""

    lines: tuple[str, ...] = ()
    problem: str = ""


def read(name: str | None, where: Where) -> Page:
    """`name` is tried as a RunTelemetry's, then as a run's, then as a policy's."""
    lookup = Lookup(where)
    if name and (as_url(name) or any(each.name == name for each in local_runs.remembered())):
        return _of_runs(lookup, name)
    try:
        resources = lookup.cluster.resources()
    except LookupFailedError:
        if name is None:
            raise
        return _of_runs(lookup, name)  # With no cluster, it may still mean runs on this machine.
    if name is None:
        policies = lookup.cluster.policies()
        reports = resources + [each for each in policies if each.status.runs or where.all_namespaces]
        return _of_reports(lookup, reports)._replace(remarks=tuple(lookup.cluster.mislabelled()))
    if named := [each for each in resources if each.name == name]:
        return _of_reports(lookup, named)
    named = [each for each in lookup.cluster.policies() if each.name == name]
    if named and all(run.name != name for run in lookup.cluster.runs().values()):
        return _of_reports(lookup, named)
    try:
        return _of_runs(lookup, name)
    except LookupFailedError as error:
        raise LookupFailedError(". Note that ".join([str(error), *remarks(lookup, name)])) from None


def remarks(lookup: Lookup, name: str) -> list[str]:
    """Why a job in the cluster may have no run."""
    try:
        return [] if as_url(name) else lookup.cluster.without_runs()
    except LookupFailedError:  # There need be no cluster.
        return []


def tails(page: Page, where: Where) -> dict[RunKey, Tail]:
    failed = sorted(
        ((run.failure, run) for run in page.runs.values() if run.failure), key=lambda each: each[0].at
    )
    in_status = {run.key: Tail(tuple(failure.context)) for failure, run in failed if failure.context}
    archived = [(failure, run) for failure, run in failed if failure.console_archive and not failure.context]
    return in_status | {
        run.key: _from_archive(run, failure, where) for failure, run in archived[-MOST_FAILURES:]
    }


def _of_runs(lookup: Lookup, name: str) -> Page:
    runs = lookup.chosen(name)
    # The URL of a name's folder holds all its submissions, and so means the newest, as the name does.
    runs = runs[-1:] if as_url(name) and len({run.key[:2] for run in runs}) == 1 else runs
    return Page([], {run.key: lookup.in_full(run) if len(runs) == 1 else run for run in runs})


def _of_reports(lookup: Lookup, reports: list["Report"]) -> Page:
    listed = [run for report in reports for run in report.status.runs]
    kept = {run.key: run for run in lookup.cluster.runs().values()} if listed else {}
    runs = {run.key: kept.get(run.key) or Summary.from_run_status(run) for run in listed}
    return Page(reports, runs, lookup.cluster.scope)


def _from_archive(run: Summary, failure: Failure, where: Where) -> Tail:
    """The record has no traceback if the trainer was killed, or its agent is of release 0.1.0."""
    try:
        lines = _last_lines(RunFiles(store_of(run, where), run.id), failure)
    except (ServiceError, LookupFailedError) as error:
        return Tail(problem=f"not read: {error}. It is read with your own credentials; see also --endpoint.")
    evidence = signatures.explain("\n".join(lines)) if not failure.suspect else None
    shown = evidence.context if evidence and evidence.context else tuple(lines[-_LINES:])
    return Tail(shown) if shown else Tail(problem="nothing has been archived.")


def _last_lines(files: RunFiles, failure: Failure) -> list[str]:
    lives = console.lives(files.store, files.pods(failure.rank), failure.container or None)
    of_pod = [life for life in lives if f"/{failure.pod}." in f"/{life.pod.own_folder}."]
    if not of_pod:
        return []
    life = next((each for each in of_pod if failure.attempt in each.attempts), of_pod[-1])
    lines = life.archive.tail(max(life.start, life.end - _SEARCHED_BYTES), life.end, _SEARCHED_BYTES)
    return [line for line in lines if line.strip()]
