"""The last lines of the trainer that failed first. They are in the bucket, so they outlive the pod."""

from dataclasses import dataclass

from runtelemetry.api.status import Failure, RunStatus
from runtelemetry.cli.status.reader import Report

MOST_FAILURES = 3  # each costs requests to a store; naming a run always gets its own


@dataclass(frozen=True)
class Tail:
    lines: tuple[str, ...] = ()
    problem: str = ""


class Archives:
    def __init__(self, endpoint: str | None) -> None:
        self._endpoint = endpoint
        self.tails: dict[str, Tail] = {}  # by the archive's URL

    def read(self, reports: list[Report]) -> None:
        runs = (run for report in reports for run in report.status.runs)
        failed = [(run.first_failure, run) for run in runs if run.first_failure]
        archived = [(failure, run) for failure, run in failed if failure.console_archive]
        archived.sort(key=lambda pair: pair[0].at, reverse=True)
        self.tails = {
            failure.console_archive: _tail(failure, s3_endpoint(run, self._endpoint))
            for failure, run in archived[:MOST_FAILURES]
        }


def s3_endpoint(run: RunStatus, override: str | None) -> str:
    """A request to GCS carries the reader's own token, so it never goes where a tenant says."""
    return (override or run.endpoint) if run.location.startswith("s3://") else ""


def _tail(failure: Failure, endpoint: str) -> Tail:
    from runtelemetry.cli.status.last_lines import last_lines
    from runtelemetry.errors import ServiceError
    from runtelemetry.stores import open_store

    try:
        by_container = last_lines(open_store(failure.console_archive, endpoint))
    except ServiceError as error:
        return Tail(problem=f"not read: {error}. It is read with your own credentials; see also --endpoint.")
    is_folder = failure.console_archive.startswith("file://")
    lines = by_container.get(failure.container)
    return (
        Tail(tuple(lines))
        if lines
        else Tail(
            problem="none found. A file:// store must be mounted here, at the same path."
            if is_folder
            else "nothing has been archived."
        )
    )
