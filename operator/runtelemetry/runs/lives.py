"""One life of one rank's trainer. A pod has several if its trainer is restarted in place."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Identity
from runtelemetry.contract.vitals import Vitals


class Stop(NamedTuple):
    """Something outside the trainer ended its pod."""

    at: float
    cause: str  # It completes "The pod was ...".
    kind: str = ""  # Evicted or NodeLost, where that is a failure of the pod's own and not somebody's wish.


class Life(NamedTuple):
    identity: Identity
    started_at: float
    ended_at: float | None = None
    exit: TrainerExit | None = None  # A life can end without one, as on a lost node.
    stop: Stop | None = None
    has_begun: bool = True
    vitals: Vitals | None = None
    container: str = ""
    archive: str = ""  # The URL of its pod's console archive.
    forgotten: int = 0  # How many lives of this pod came just before it and are not known any more.
    number: int = 0  # Its attempt, once `numbered` has counted.

    @property
    def rank(self) -> str:
        return str(self.identity.rank)

    @property
    def has_failed(self) -> bool:
        return bool(self.exit and self.exit.code and not self.stop)

    @property
    def has_succeeded(self) -> bool:
        return bool(self.exit and not self.exit.code and not self.stop)


def numbered(lives: Iterable[Life], first: int = 0) -> list[Life]:
    """Oldest first. A rank's first life belongs to the first attempt, its second to the second, and so on."""
    seen: Counter[str] = Counter()
    found = []
    for life in sorted(lives, key=lambda life: life.started_at):
        number = seen[life.rank] + life.forgotten
        seen[life.rank] = number + 1
        # Where only its name tells a pod apart, its replacement is another rank, and the Job counts for us.
        offset = life.identity.attempt if _is_nameless(life) else first
        found.append(life._replace(number=offset + number))
    return found


def latest(lives: list[Life]) -> list[Life]:
    """Of numbered lives, those that nothing has replaced."""
    newest = max((life.identity.attempt for life in lives), default=0)
    by_rank = {life.rank: life for life in lives}.values()
    return [
        life
        for life in by_rank
        if not (_is_nameless(life) and life.has_failed and life.identity.attempt < newest)
    ]


@lru_cache(maxsize=16_384)
def rank_order(rank: str) -> tuple[tuple[str, int], ...]:
    """Numbers come before names, and "workers-2" before "workers-10"."""
    return tuple((text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]{0,18})", rank))


def _is_nameless(life: Life) -> bool:
    return life.identity.rank == life.identity.pod
