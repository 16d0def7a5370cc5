"""One sink's files: which of them wait, how far each has been dealt with, and what became of the rest.

The scan puts changed files in and the sink takes them out, so the ledger is right even while the sink is
stuck in a request. An entry belongs to a file's content and not to its name. It follows a growing file
through a rename or a copy over itself. When other content takes its name, it stays as a file that is gone.
"""

import errno
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from runtelemetry.agent.discovery.files import Content, WatchedFile
from runtelemetry.agent.pipeline.entry import SAVED_FIELDS, Entry, agrees, is_found_in, lineage
from runtelemetry.agent.pipeline.ledger import Ledger, omission
from runtelemetry.agent.pipeline.position import START, Position, position_at
from runtelemetry.agent.pipeline.redaction import printable
from runtelemetry.agent.pipeline.state import State
from runtelemetry.agent.pipeline.stop import Stop
from runtelemetry.contract.arithmetic import IN_RECORD
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import Omission, SinkRecord

SCRATCH_SECONDS = 30  # An artifact that is deleted this soon after it appeared is no loss.
RETURN_SECONDS = 600  # A file that is gone may come back for this long, before its entry is forgotten.
_SAVE_EVERY = 1000
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE)
_CUT = "A log was truncated or replaced, so lines written just before that may be missing."


class Forgotten(msgspec.Struct, frozen=True):
    """The files that were dealt with and no longer exist, so that they cannot be sent again."""

    count: int = 0
    size: int = 0
    stored_at: str = ""  # Where the latest of them was stored.


class FileQueue:
    def __init__(
        self, name: str, ledger: Ledger, state: State, stop: Stop, find: Callable[[str], WatchedFile | None]
    ) -> None:
        self.name, self.find = name, find
        self.inherited = state.table(f"{name}/inherited", Position)  # How far an earlier pod or release got.
        self._ledger, self._state, self._lock = ledger, state, state.lock
        self._stop, self._clock = stop, stop.clock
        self._table = state.table(f"{name}/files", Entry)
        self._forgotten = state.table(f"{name}/forgotten", Forgotten)
        self._comparing = threading.RLock()  # Reading a file can hang, so the state's lock is not for that.
        self._waiting: dict[str, Entry] = {}
        self._resting: dict[str, Entry] = {}  # These are gone, or have a loss. All others are only on disk.
        self._surveyed = False
        self.resets = 0  # This counts the times that positions were set back.
        ledger.outstanding.append(self._outstanding)

    @property
    def forgotten_at(self) -> str:
        return (self._forgotten.get() or Forgotten()).stored_at

    def waiting(self) -> list[tuple[Entry, WatchedFile]]:
        """In the order of their names, as TensorBoard reads them. Of one name, the older content is first."""
        with self._lock:
            found = [(entry, entry.file) for entry in self._waiting.values() if entry.file]
        return sorted(found, key=lambda each: (each[1].name, each[0].gone_at == 0, each[0].gone_at))

    def entry(self, key: str) -> Entry | None:
        with self._lock:
            if entry := self._waiting.get(key) or self._resting.get(key) or self._table.get(key):
                entry.key = key
            return entry

    def entries(self) -> Iterator[Entry]:
        for key, saved in self._table.items():
            saved.key = key
            yield self._waiting.get(key) or self._resting.get(key) or saved

    def update(self, changed: Iterable[WatchedFile], gone: Iterable[WatchedFile] = ()) -> None:
        """Take what a scan has found. The first scan also shows what went while no agent was running."""
        with self._comparing:
            began = self._clock.wall()
            for entry in () if self._surveyed else self.entries():
                if entry.gone_at:
                    self._resting[entry.key] = entry
                    self._rest(entry, entry.loss or Reason.VANISHED)
                elif self.find(entry.key) is None:
                    self._depart(entry, Reason.VANISHED)
            self._surveyed = True
            for file in gone:
                self._withdraw(file)
            # Every name is cleared first, since a rotation moves content from one name to the next.
            new = [file for file in changed if not self._offer(file)]
            for name in {file.family for file in new if file.is_text}:
                self._depart_if_replaced(name)
            departed = self._departed(began) if new else {}
            for count, file in enumerate(new, 1):
                self._arrive(file, departed)
                if count % _SAVE_EVERY == 0:
                    self._state.save()
            self.forget(RETURN_SECONDS)

    def open(self, entry: Entry, file: WatchedFile) -> tuple[WatchedFile, Content] | None:
        """The file as it is now. None means that it is accounted for, or waits anew: go on to the next."""
        try:
            latest, content = file.open(deleted=bool(entry.gone_at))
        except PermissionError:
            self.done(entry, file, Reason.UNREADABLE)
            return None
        except OSError as error:
            if error.errno not in _GONE:
                raise
            if entry.gone_at:
                self._rest(entry, entry.loss or Reason.VANISHED)
            elif self._stop.draining:  # No further scan will come to say so.
                self._depart(entry, Reason.VANISHED)
            return None
        with self._comparing:
            if self._waiting.get(entry.key) is entry and (
                latest == file or self._grow(entry, latest, content)
            ):
                return latest, content
            content.stream.close()
            if entry.gone_at:
                self._rest(entry, entry.loss or Reason.TRUNCATED)
            else:
                self.update([latest])
        return None

    def advance(self, entry: Entry, position: Position, stored_at: str = "") -> None:
        """The caller holds the state's lock, and books the bytes in between."""
        if position.offset > entry.position.offset:
            # A buffered writer always leaves a torn tail, and yet is not late.
            entry.since = entry.changed_at
        self._ledger.book(written=max(0, position.offset - entry.size))
        entry.size = max(entry.size, position.offset)
        entry.position, entry.stored_at, entry.resending = position, entry.stored_at or stored_at, False
        self._keep(entry)

    def relocate(self, entry: Entry, position: Position, size: int) -> None:
        """Go on from another position, in a file of `size` bytes. What lies before it was counted before."""
        with self._lock:
            self._ledger.book(written=size - position.offset - entry.unsent)
            entry.position, entry.size = position, size
            self._keep(entry)

    def done(self, entry: Entry, file: WatchedFile, loss: Reason | None = None) -> None:
        """This version needs nothing more. A `loss` says why its rest cannot be sent."""
        with self._lock:
            if entry.file is None or entry.file.version == file.version:
                entry.version = file.version
                self._rest(entry, loss or entry.loss, always=loss is not None)
            else:
                entry.since = entry.changed_at

    def drop(self, entry: Entry) -> None:
        """The rest of this file is not this queue's business after all."""
        with self._lock:
            self._ledger.book(written=-entry.unsent)
            self._remove(entry)

    def send_again(self, missing: Callable[[Entry], bool], erased: bool = True) -> None:
        """These files wait again. If the destination has `erased` them, those that are gone are lost."""
        if erased:
            self.forget(0)
        self.resets += 1
        for found in filter(missing, self.entries()):
            with self._comparing, self._lock:
                entry = self.entry(found.key)
                if entry and (file := entry.file or self.find(entry.key)):
                    self._ledger.book(written=entry.position.offset)
                    entry.position, entry.stored_at, entry.detail, entry.resending = START, "", b"", True
                    self.inherited.delete(entry.key)
                    self._wait(entry, file)
        past = self._forgotten.get()
        if erased and past and missing(Entry("artifact", stored_at=past.stored_at)):
            with self._lock:
                size = min(past.size, self._ledger.totals.delivered_bytes)
                self._ledger.book(
                    delivered=-size, lost=[omission(Reason.ERASED, past.stored_at, size, past.count)]
                )
                self._forgotten.delete("")

    def forget(self, seconds: float) -> None:
        """Remove the entries of files that have been gone this long, and make their losses final."""
        with self._comparing, self._lock:
            now = self._clock.wall()
            for entry in [each for each in self._resting.values() if each.gone_at]:
                if abs(now - entry.gone_at) >= seconds:
                    self._retire(entry)

    def _offer(self, file: WatchedFile) -> bool:
        """Whether the entry of this name still stands for the file."""
        if (entry := self.entry(file.name)) is None:
            return False
        if entry.file == file or (entry.version == file.version and not entry.loss and not entry.file):
            return True
        if self._matches(entry, file):
            return True
        if entry.kind == "log" and entry.inode == file.inode:
            self._ledger.note(_CUT)
        self._depart(entry, Reason.TRUNCATED)
        return False

    def _depart_if_replaced(self, name: str) -> None:
        """On a shared volume, a log's successor may still wait for its claim when the rotated file comes."""
        if (entry := self.entry(name)) and not entry.file and (file := self.find(name)):
            with suppress(OSError), file.open()[1] as content:
                if not agrees(content, entry):
                    self._depart(entry, Reason.TRUNCATED)

    def _matches(self, entry: Entry, file: WatchedFile) -> bool:
        """Take a version into the entry, if it holds the entry's content."""
        if not file.grows:
            return self._grow(entry, file, None)
        try:
            latest, content = file.open()
            with content:
                return self._grow(entry, latest, content)
        except OSError:  # The sink meets the same error, and accounts for it.
            return self._grow(entry, file, None)

    def _grow(self, entry: Entry, file: WatchedFile, content: Content | None) -> bool:
        seen = entry.seen
        if content and file.grows:
            if not agrees(content, entry):
                return False
            if content.size >= seen.offset:
                seen = position_at(content, content.size, file.is_text)
        with self._lock:
            # A new version of an artifact takes the place of one that is unsent.
            size, position = (
                (max(entry.size, file.size), entry.position) if file.grows else (file.size, START)
            )
            self._ledger.book(written=size - position.offset - entry.unsent)
            entry.inode, entry.size, entry.seen, entry.position = file.inode, size, seen, position
            self._wait(entry, file)
        return True

    def _departed(self, scan_began: float) -> dict[object, list[Entry]]:
        """The files that are gone, by all that a new file could have in common with one."""
        found: dict[object, list[Entry]] = defaultdict(list)
        with self._lock:
            for entry in (*self._waiting.values(), *self._resting.values()):
                if entry.gone_at:
                    found[lineage(entry.name, entry.kind)].append(entry)
                    # A rename shows in one scan. Later, the inode may be that of a sibling which looks alike.
                    if entry.kind != "events" or entry.gone_at >= scan_began:
                        found[entry.inode].append(entry)
        return dict(found)

    def _arrive(self, file: WatchedFile, departed: dict[object, list[Entry]]) -> None:
        for former in (*departed.get(file.inode, ()), *departed.get(lineage(file.name, file.kind), ())[-8:]):
            if former.gone_at and is_found_in(file, former):
                with self._lock:
                    if not (file.grows and former.name.rpartition("/")[0] == file.folder):
                        # It moved, unsent part and all.
                        self.relocate(former, former.position, former.position.offset)
                        self._rest(former, None)
                        continue
                    self._remove(former)
                    former.key, former.gone_at = file.name, 0
                    self._wait(former, file)
                if self._matches(former, file):
                    return
                self._depart(former, Reason.TRUNCATED)
        self._matches(Entry(file.kind, key=file.name), file)

    def _withdraw(self, file: WatchedFile) -> None:
        if (entry := self.entry(file.name)) is None:
            return None
        with suppress(OSError):
            latest, content = file.open(deleted=True)
            with content:
                if not agrees(content, entry):  # It was written over before it was deleted.
                    self._depart(entry, Reason.TRUNCATED)
                    entry = Entry(file.kind, key=file.name)
                if content.size > entry.position.offset and self._grow(entry, latest, content):
                    return self._depart(entry, Reason.VANISHED, readable=True)
        return self._depart(entry, Reason.VANISHED)

    def _depart(self, entry: Entry, reason: Reason, readable: bool = False) -> None:
        """The entry gives up its name. If its file is still `readable`, it goes on waiting."""
        with self._lock:
            young = entry.file and self._clock.now() - entry.since < SCRATCH_SECONDS
            if young and entry.kind in ("artifact", "text") and not entry.position.offset:
                reason = reason if self._ledger.totals.state == "failing" else Reason.SHORT_LIVED
            self._remove(entry)
            entry.key, entry.gone_at = f"{entry.key}\0{secrets.token_hex(4)}", self._clock.wall()
            if readable and entry.file:
                self._wait(entry, entry.file)
            elif entry.kind == "artifact" and not entry.unsent:
                self._retire(entry)
            else:
                self._rest(entry, entry.loss or reason)

    def _wait(self, entry: Entry, file: WatchedFile) -> None:
        now = self._clock.now()
        entry.since = entry.since if entry.file else now
        entry.changed_at = entry.changed_at if entry.file == file else now
        entry.file, entry.loss, entry.version = file, None, ""
        self._resting.pop(entry.key, None)
        self._waiting[entry.key] = entry
        self._keep(entry)

    def _rest(self, entry: Entry, loss: Reason | None, always: bool = False) -> None:
        with self._lock:
            self._waiting.pop(entry.key, None)
            entry.file, entry.loss = None, loss if entry.unsent or always else None
            if entry.gone_at or entry.loss:
                self._resting[entry.key] = entry
            self._keep(entry)

    def _retire(self, entry: Entry) -> None:
        if self.find(entry.name) is None:
            self.inherited.delete(entry.name)
        lost, skipped = _omissions([entry])
        self._ledger.book(lost=lost, skipped=skipped)
        if entry.position.offset:
            past = self._forgotten.get() or Forgotten()
            self._forgotten.put(
                "", Forgotten(past.count + 1, past.size + entry.position.offset, entry.stored_at)
            )
        self._remove(entry)

    def _remove(self, entry: Entry) -> None:
        self._waiting.pop(entry.key, None)
        self._resting.pop(entry.key, None)
        self._table.delete(entry.key)

    def _keep(self, entry: Entry) -> None:
        self._table.put(entry.key, msgspec.structs.astuple(entry)[:SAVED_FIELDS])

    def _outstanding(self) -> SinkRecord:
        waiting, now = self._waiting.values(), self._clock.now()
        lost, skipped = _omissions(self._resting.values())
        return SinkRecord(
            pending_items=len(waiting),
            pending_examples=tuple(printable(entry.name) for entry in islice(waiting, IN_RECORD.examples)),
            lag_seconds=now - min((entry.since for entry in waiting), default=now),
            dropped=lost,
            skipped=skipped,
        )


def _omissions(entries: Iterable[Entry]) -> tuple[tuple[Omission, ...], tuple[Omission, ...]]:
    """What is lost, and what is skipped."""
    found = [omission(entry.loss, entry.name, entry.unsent) for entry in entries if entry.loss]
    return (
        tuple(each for each in found if each.reason != Reason.SHORT_LIVED),
        tuple(each for each in found if each.reason == Reason.SHORT_LIVED),
    )
