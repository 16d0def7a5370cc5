"""One sink's queue of watched files.

The scan puts changed files in and the sink takes them out, so the agent can say what is pending even while
the sink is stuck in a request.
"""

import errno
import threading
import time
from collections.abc import Callable
from typing import BinaryIO

import msgspec

from runtelemetry.agent.omissions import MAX_EXAMPLES, omission, printable, summed
from runtelemetry.agent.sources.files import WatchedFile
from runtelemetry.contract.record import Omission, SinkRecord

# An artifact that is deleted this soon after it appeared was a scratch file, and is no loss.
SCRATCH_SECONDS = 30
_MAX_REMEMBERED_LOSSES = 10_000
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE)


class _Waiting(msgspec.Struct, gc=False):
    file: WatchedFile
    since: float
    changed_at: float


class Feed:
    def __init__(self, takes: Callable[[WatchedFile], bool]) -> None:
        self.takes = takes
        self._lock = threading.Lock()
        self._waiting: dict[str, _Waiting] = {}
        self._offsets: dict[str, int] = {}
        self._inherited: dict[str, int] = {}
        self._losses: dict[str, Omission] = {}  # by name, since each is withdrawn if its file recovers
        self._cuts: dict[str, tuple[int, int]] = {}  # the size that a file had reached, and the bytes lost
        self._older_losses: tuple[Omission, ...] = ()
        self._scratch: tuple[Omission, ...] = ()

    @property
    def empty(self) -> bool:
        return not self._waiting

    def changed(self) -> list[WatchedFile]:
        """The files that are new or changed since `done`, by name. After a restart, that is all of them."""
        with self._lock:
            return [self._waiting[name].file for name in sorted(self._waiting)]

    def latest(self, file: WatchedFile) -> WatchedFile:
        waiting = self._waiting.get(file.name)
        return waiting.file if waiting else file

    def quiet_seconds(self, file: WatchedFile) -> float:
        """How long ago this version was first seen. It needs no trust in a file server's clock."""
        waiting = self._waiting.get(file.name)
        return time.monotonic() - waiting.changed_at if waiting and waiting.file == file else 0

    def open(self, file: WatchedFile) -> BinaryIO | None:
        """None if the file is gone or unreadable, which is then accounted for: go on to the next."""
        try:
            return file.open()
        except PermissionError:
            self.done(file, lost=omission("unreadable", file.name, self._unsent(file)))
        except OSError as error:
            if error.errno not in _GONE:
                raise
        return None

    def advance(self, file: WatchedFile, offset: int) -> None:
        """For a file that grows: its first `offset` bytes are acknowledged, and so not pending."""
        with self._lock:
            # A buffered writer always leaves a torn tail, so its file is never done, and yet does not lag.
            waiting = self._waiting.get(file.name)
            if waiting and offset > self.acknowledged(file):
                waiting.since = waiting.changed_at
            self._offsets[file.name] = offset

    def inherited(self, file: WatchedFile) -> int:
        """How much of a file on a shared volume other pods have sent: start there if it is further."""
        return self._inherited.get(file.name, 0)

    def done(self, file: WatchedFile, lost: Omission | None = None) -> None:
        """This version needs nothing more. `lost` stays in the record until the file changes again."""
        with self._lock:
            waiting = self._waiting.get(file.name)
            if waiting is None:
                # It vanished while it was being sent.
                self._losses.pop(file.name, None)
            elif waiting.file == file:
                del self._waiting[file.name]
            else:
                waiting.since = waiting.changed_at
                return
            if lost:
                self._lose(file.name, lost)

    def offer(self, file: WatchedFile) -> None:
        """For the scan: the file is new or has changed."""
        if self.takes(file):
            now = time.monotonic()
            with self._lock:
                name = file.name
                earlier = self._waiting.get(name)
                self._waiting[name] = _Waiting(file, earlier.since if earlier else now, now)
                self._losses.pop(name, None)
                if file.kind == "events":
                    self._watch_for_cut(file, earlier.file.size if earlier else 0)

    def inherit(self, file: WatchedFile, offset: int) -> None:
        self._inherited[file.name] = offset
        self.advance(file, offset)

    def acknowledged(self, file: WatchedFile) -> int:
        return self._offsets.get(file.name, 0)

    def withdraw(self, file: WatchedFile, renamed: bool = False) -> None:
        """For the scan: the file is gone."""
        with self._lock:
            waiting = self._waiting.pop(file.name, None)
            if waiting and not renamed and (unsent := self._unsent(file)):
                if file.kind == "artifact" and time.monotonic() - waiting.since < SCRATCH_SECONDS:
                    self._scratch = summed([*self._scratch, omission("short-lived", file.name, unsent)])
                else:
                    self._lose(file.name, omission("vanished", file.name, unsent))
            self._offsets.pop(file.name, None)
            self._inherited.pop(file.name, None)

    def added_to(self, record: SinkRecord) -> SinkRecord:
        """The sink's own record, with what is pending here and what was lost here."""
        now = time.monotonic()
        with self._lock:
            waiting = list(self._waiting.values())
            losses = [*self._older_losses, *self._losses.values()]
            losses += (omission("truncated", name, lost) for name, (_, lost) in self._cuts.items())
        examples = (*record.pending_examples, *(printable(each.file.name) for each in waiting[:MAX_EXAMPLES]))
        return msgspec.structs.replace(
            record,
            pending_items=record.pending_items + len(waiting),
            pending_bytes=record.pending_bytes + sum(self._unsent(each.file) for each in waiting),
            pending_examples=examples[:MAX_EXAMPLES],
            lag_seconds=round(max([record.lag_seconds, *(now - each.since for each in waiting)]), 1),
            dropped=summed([*record.dropped, *losses]),
            skipped=summed([*record.skipped, *self._scratch]),
        )

    def _unsent(self, file: WatchedFile) -> int:
        return max(0, file.size - self.acknowledged(file))

    def _watch_for_cut(self, file: WatchedFile, earlier_size: int) -> None:
        """Unsent records that are cut off are lost, unless a sync tool is only copying the file again."""
        reached = max(earlier_size, self._cuts.pop(file.name, (0, 0))[0])
        if (lost := reached - max(file.size, self.acknowledged(file))) > 0:
            self._cuts[file.name] = (reached, lost)

    def _lose(self, name: str, loss: Omission) -> None:
        self._losses[name] = loss
        if len(self._losses) > _MAX_REMEMBERED_LOSSES:
            oldest = self._losses.pop(next(iter(self._losses)))
            self._older_losses = summed([*self._older_losses, oldest])
