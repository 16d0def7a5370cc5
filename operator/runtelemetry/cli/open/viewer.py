"""Which run to show, and what TensorBoard needs in order to read it."""

from pathlib import Path

from runtelemetry.api.status import RunStatus
from runtelemetry.cli.status.archives import s3_endpoint
from runtelemetry.cli.status.reader import Report
from runtelemetry.errors import LookupFailedError, ServiceError
from runtelemetry.stores import open_store


def choose_run(reports: list[Report]) -> RunStatus:
    runs = [run for report in reports for run in report.status.runs]
    if len(namespaces := sorted({run.namespace for run in runs})) > 1:
        raise LookupFailedError(f"that name is used in {', '.join(namespaces)}; choose one with -n")
    if not runs:
        raise LookupFailedError(
            f"{reports[0].name} has no run yet; `runtelemetry status` says what to do next"
        )
    run = max(runs, key=lambda run: run.last_pod_created_at)
    if not (run.location or run.link):
        raise LookupFailedError(
            f"run {run.name} has nothing to show yet; it needs spec.storage or spec.vertex"
        )
    return run


def viewer(run: RunStatus, endpoint_override: str | None) -> tuple[list[str], dict[str, str]]:
    """TensorBoard's arguments and variables. It would serve an empty page for a store that it cannot read."""
    folder = run.location.removeprefix("file://")
    if folder != run.location and not Path(folder).is_dir():
        raise LookupFailedError(
            f"the run is in {folder}, on the pods' volume; mount that here at the same path"
        )
    endpoint = s3_endpoint(run, endpoint_override)
    try:
        next(open_store(run.location, endpoint).list(), None)
    except ServiceError as error:
        remedy = "it takes your own credentials, and --endpoint if the store has another address from here"
        raise LookupFailedError(f"cannot read {run.location}: {error}; {remedy}") from None
    return viewer_arguments(run.location), {"S3_ENDPOINT": endpoint} if endpoint else {}


def viewer_arguments(location: str) -> list[str]:
    # Without TensorFlow, only TensorBoard's fast loader reads GCS, and only its Python loader reads S3.
    loader = {"gs": "true", "s3": "false"}.get(location.partition(":")[0], "auto")
    return [f"--logdir={location.removeprefix('file://')}", f"--load_fast={loader}"]
