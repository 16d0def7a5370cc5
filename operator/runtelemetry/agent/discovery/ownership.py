"""Whose is a file on a volume that several pods mount? This is what its name and the pod's can tell."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.contract.settings import Identity

# The time may have a fraction.
_WRITER = re.compile(r"tfevents\.\d+\.(?:\d+(?:e\d+)?\.(?=\D))?(.*)", re.DOTALL)


class Hint(Enum):
    MINE = auto()  # no other pod will take it, so there is no need to wait for a claim
    SIBLINGS = auto()  # another pod of this run wrote it, and will send it
    FIRST_PICK = auto()  # this pod claims it at once
    LAST_RESORT = auto()  # this pod claims it if nobody else has


@dataclass(frozen=True)
class Ownership:
    identity: Identity
    hostname: str

    def hint(self, file: WatchedFile) -> Hint:
        if self._alone:
            return Hint.MINE
        if file.kind != "events":
            return Hint.FIRST_PICK if self.identity.leads_run else Hint.LAST_RESORT
        found = _WRITER.search(file.relative.rpartition("/")[2])
        writer = f"{found[1]}." if found else ""
        if writer.startswith(f"{self.hostname}."):
            return Hint.MINE if self._has_own_hostname else Hint.FIRST_PICK
        family = self.hostname.rpartition("-")[0] or self.hostname
        if self._has_own_hostname and writer.startswith((f"{family}-", f"{self.identity.run_name}-")):
            return Hint.SIBLINGS
        return Hint.LAST_RESORT

    def takes_without_claim(self, file: WatchedFile, local_disk: bool) -> bool:
        """Where no store can settle it. In doubt, twice is better than never."""
        if self.hint(file) in (Hint.MINE, Hint.FIRST_PICK):
            return True
        # Another node has another disk, and a run whose ranks are not numbers may have no leader.
        return file.kind != "events" and (local_disk or isinstance(self.identity.rank, str))

    @property
    def _alone(self) -> bool:
        """Other kinds have a world size of 1 whenever they do not say."""
        identity = self.identity
        return identity.leads_run and identity.world_size == 1 and identity.kind in ("Pod", "Job", "CronJob")

    @property
    def _has_own_hostname(self) -> bool:
        """Not the node's, as under hostNetwork. An indexed Job's pod NAME-3-x7k2p is the host NAME-3."""
        return f"{self.identity.pod}-".startswith(f"{self.hostname}-")
