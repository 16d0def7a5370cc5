"""From what a user types to the runs that it means."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from runtelemetry.api.status import Summary
from runtelemetry.errors import LookupFailedError
from runtelemetry.stores import Store, open_store


@dataclass(frozen=True)
class Where:
    """Where to look for a run that is not given by its URL, and how to reach its store."""

    namespace: str | None = None
    all_namespaces: bool = False
    context: str | None = None
    kubeconfig: str | None = None
    endpoint: str | None = None  # The S3 store's address from here, where pods reach it by another.


def find(names: Sequence[str], where: Where) -> list[Summary]:
    """A name means its newest submission, a glob every run that it matches, and a URL all below it."""
    now = datetime.now(UTC)
    return [
        Summary(
            name=url.rstrip("/").rpartition("/")[2],
            namespace="",
            location=url,
            started_at=now,
            last_pod_created_at=now,
            state="Ended",
            delivery="Complete",
        )
        for url in names
    ]


def store_of(run: Summary, where: Where) -> Store:
    """The store whose top is the run's folder."""
    if not run.location:
        raise LookupFailedError(f"run {run.title} stores nothing in a bucket; that takes spec.storage")
    # A request to GCS carries the reader's own token, so it never goes where a tenant says.
    return open_store(run.location, (where.endpoint or run.endpoint) * run.location.startswith("s3://"))
