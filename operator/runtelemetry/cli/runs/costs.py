"""What a platform team asks of the TrainingRuns of a cluster."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rich.filesize import decimal

from runtelemetry.api.status import Summary

_LOUDEST = 10

Report = dict[str, list[dict[str, Any]]]


def report(runs: Iterable[Summary], days: float) -> Report:
    """A run counts with all that it ever cost, if any of its life fell in the time."""
    now = time.time()
    recent = [run for run in runs if run.ended_at is None or now - run.ended_at.timestamp() <= days * 86400]
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for run in recent:
        sums[run.namespace].update(
            run.usage.as_json(), runs=1, sentBytes=sum(sink.sent_bytes for sink in run.sinks)
        )
    loudest = sorted((run for run in recent if run.usage.shown_bytes), key=lambda run: -run.usage.shown_bytes)
    return {
        "namespaces": [{"namespace": name, **sums[name]} for name in sorted(sums)],
        "loudest": [
            _named(run) | {"shownBytes": run.usage.shown_bytes, "printedBytes": run.usage.printed_bytes}
            for run in loudest[:_LOUDEST]
        ],
        "lostData": [
            _named(run)
            | {
                "lostBytes": sum(loss.bytes for sink in run.sinks for loss in sink.dropped),
                "message": run.message,
            }
            for run in recent
            if run.has_lost_data
        ],
    }


def tables(found: Report) -> Iterator[tuple[str, list[list[str]]]]:
    heading = [
        "NAMESPACE",
        "RUNS",
        "SENT",
        "STORE REQUESTS",
        "LOGS",
        "CPU",
        "MEMORY",
        "VERTEX/MIN",
        "LOGGING/MIN",
    ]
    costs = (
        [
            each["namespace"],
            f"{each['runs']:,}",
            decimal(each["sentBytes"]),
            f"{each['requests']:,}",
            decimal(each["shownBytes"]),
            f"{each['addedMillicores']}m",
            f"{each['addedMemoryBytes'] >> 20}Mi",
            f"{each['vertexRequestsPerMinute']:,}",
            decimal(each["loggingBytesPerMinute"]),
        ]
        for each in found["namespaces"]
    )
    yield "Cost, and the quota that agents hold now", [heading, *costs]
    loud = (
        [each["namespace"], each["run"], decimal(each["shownBytes"]), decimal(each["printedBytes"])]
        for each in found["loudest"]
    )
    yield "Loudest runs under a relay", [["NAMESPACE", "RUN", "LOGS", "PRINTED"], *loud]
    lost = (
        [each["namespace"], each["run"], decimal(each["lostBytes"]), each["message"]]
        for each in found["lostData"]
    )
    yield "Runs that lost data", [["NAMESPACE", "RUN", "LOST", "WHY"], *lost]


def _named(run: Summary) -> dict[str, Any]:
    return {"namespace": run.namespace, "run": run.title}
