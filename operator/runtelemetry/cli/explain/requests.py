"""How many requests a workload can make to its bucket in a day."""

from typing import NamedTuple

from runtelemetry.agent.sinks.patience import PAUSES_PER_SILENCE, pause_seconds
from runtelemetry.contract.settings import Settings

DOLLARS_FOR_A_THOUSAND = 0.005
HEADING = f"Requests to the bucket in a day, at ${DOLLARS_FOR_A_THOUSAND} for 1,000"
_DAY = 86_400
_FOR_AN_APPEND = {"s3": 7, "gs": 3}  # On S3 it is fewer once an object has 5 MiB.
_RECORD_SECONDS, _SPEAKERS_RECORD_SECONDS = 3600, 300


class Requests(NamedTuple):
    """With one run folder and one console in each pod that has them, and something new at every flush."""

    pods: int
    usual: int  # Only rank 0 writes events, and no rank warns.
    most: int  # Every rank writes events, and warns at every flush.


def in_a_day(settings: Settings) -> Requests | None:
    append = _FOR_AN_APPEND.get(settings.storage.url.partition(":")[0]) if settings.storage else None
    if append is None:
        return None
    pods, consoles = settings.identity.world_size, bool(settings.console)
    speakers = min(pods, 2)  # These are the first rank and the last.
    busy = append * _DAY / settings.flush_seconds
    patient = min(busy, append * _DAY / pause_seconds(settings.flush_seconds) * (1 + 1 / PAUSES_PER_SILENCE))
    records = speakers * _DAY / _SPEAKERS_RECORD_SECONDS + (pods - speakers) * _DAY / _RECORD_SECONDS
    usual = busy + consoles * (speakers * busy + (pods - speakers) * patient)
    return Requests(pods, round(records + usual), round(records + pods * (1 + consoles) * busy))


def rows(settings: Settings | None) -> list[tuple[str, str]]:
    if not (settings and (requests := in_a_day(settings))):
        return []
    cases = {"events from rank 0": requests.usual, "events and warnings from every rank": requests.most}
    return [
        (case, f"up to {count:,}, or ${count / 1000 * DOLLARS_FOR_A_THOUSAND:,.2f}")
        for case, count in list(cases.items())[: requests.pods]
    ]
