"""Which files and folders are not sent, and whether leaving one out is a loss."""

import os
import stat
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

from runtelemetry.agent.discovery.files import kind_of
from runtelemetry.contract.exclusions import DEFAULT_EXCLUSIONS
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.settings import Settings
from runtelemetry.templates import any_of

_MOST_LOOKED_AT = 10_000  # A link may lead to a whole data set.


class Exclusions:
    def __init__(self, settings: Settings, root: str, elsewhere: set[str]) -> None:
        self.elsewhere = elsewhere  # These paths are not this tree's business, such as another tree.
        self.last_scan = False
        self.by_default = any_of(glob for glob in settings.exclude if glob in DEFAULT_EXCLUSIONS)
        own = [glob for glob in settings.exclude if glob not in DEFAULT_EXCLUSIONS]
        # People also give a whole path. Without the root, its leading slash anchors it in this tree.
        below = [glob.removeprefix(root) for glob in own if glob.rstrip("/").startswith(f"{root}/")]
        self._by_user = any_of([*own, *below])
        self._watched = settings.paths

    def reason(self, relative: str, mode: int) -> Reason | None:
        """Why an entry is left out. A default exclusion never hides an event file, so its folders stay in."""
        if relative and self._by_user(relative):
            return Reason.EXCLUDED
        if stat.S_ISLNK(mode):
            return Reason.LINK
        if stat.S_ISDIR(mode):
            return None
        if not stat.S_ISREG(mode):
            return Reason.SPECIAL_FILE
        if kind_of(relative) != "events":
            return Reason.EXCLUDED if self.by_default(relative) else None
        # A sync tool's unfinished copy would pass for a second event file, so it gets time to be renamed.
        leaf = relative.rpartition("/")[2]
        unfinished = leaf.startswith(".events.out.tfevents") or self.by_default(leaf)
        return Reason.EXCLUDED if unfinished and not self.last_scan else None

    def hides_events(self, link: str) -> bool:
        """Whether TensorBoard would find event files through a link, which we send under no other name."""
        target = Path(os.path.realpath(link))
        if any(target.is_relative_to(os.path.realpath(path)) for path in self._watched):
            return False
        folders, budget = deque([str(target)]), _MOST_LOOKED_AT
        while folders and budget:
            with suppress(OSError), os.scandir(folders.popleft()) as entries:
                for entry in islice(entries, budget):
                    budget -= 1
                    if entry.is_dir():
                        folders.append(entry.path)
                    elif kind_of(entry.name) == "events":
                        return True
        return kind_of(link) == "events"
