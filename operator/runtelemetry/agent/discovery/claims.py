"""Stands between the scan and the queues, so that on a shared volume all sinks agree on whose a file is.

The first pod to create a file's claim in the store sends that file. A claim names a rank, so it passes to
the pod's replacement. A pod that stops releases its growing files with how far it got, and whoever then
sees them grow creates the claim's next generation and carries on from there. A finished artifact is claimed
afresh for each version, so that its last version is sent even if its first sender has ended.
"""

import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.discovery.mounts import mount_of
from runtelemetry.agent.discovery.ownership import Hint, Ownership
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.entry import Entry, is_found_in
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.redaction import describe
from runtelemetry.contract.arithmetic import add_omissions
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import SinkRecord
from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError, UnsupportedError
from runtelemetry.stores import layout

RECHECK_SECONDS = 60  # This often we ask whether another pod has released a file that still grows.
RESTLESS_SECONDS = 10  # An artifact that has been changing for this long is claimed like a growing file.
MOST_RELEASED = 32  # Only the files that changed last are released, and any others stay with the rank.
_OLD_WINDOW_BYTES = 64
_NO_CLAIMS = "Claims cannot be made or read in this store, so files on a shared volume are divided by name."

Taker = tuple[FileQueue, Callable[[WatchedFile], bool]]


class Reached(msgspec.Struct, frozen=True):
    """A position as release 0.1.0 stored it in a claim."""

    offset: int
    checksum: int


class Claim(msgspec.Struct, frozen=True, omit_defaults=True):
    rank: int | str
    sent: dict[str, Reached] = {}
    released: bool = False
    positions: dict[str, Position] = {}  # The key is a sink's name.

    def all_positions(self) -> dict[str, Position]:
        return self.positions | {
            sink: Position(
                at.offset, anchor=at.checksum.to_bytes(4), window=min(at.offset, _OLD_WINDOW_BYTES)
            )
            for sink, at in self.sent.items()
            if at.checksum >= 0
        }


class _Ours(NamedTuple):
    file: WatchedFile
    key: str = ""  # It is empty for a claim on one version, and until the claim is in the store.


class _Theirs(NamedTuple):
    file: WatchedFile
    recheck_at: float | None = None  # It is None unless the claim covers later versions too.
    changed: bool = False


class Claims:
    """Its own queue holds the files that are not yet known to be this pod's or another's."""

    def __init__(self, context: Context, takers: Sequence[Taker], wake_sinks: Callable[[], None]) -> None:
        self.context, self._takers, self._wake_sinks = context, takers, wake_sinks
        self._settings = settings = context.settings
        self._ownership = Ownership(settings.identity, socket.gethostname())
        self._mounts = {path: mount_of(path) for path in settings.shared_paths}
        self._lock = threading.RLock()
        self._ours: dict[str, _Ours] = {}
        self._theirs: dict[str, _Theirs] = {}
        self._hints: dict[str, Hint] = {}
        # The keys of our claims, by the file's name.
        self._won = context.state.table("claims/won", list[str])
        # When each claimed file was last known to exist. Any of them may be gone by the first scan.
        self._last_seen = {name: context.clock.now() for name, _ in self._won.items()}
        self._last_resort_seconds = 2 * settings.flush_seconds + 5
        self._scanned = False
        context.ledger.outstanding.append(self._outstanding)

    def update(self, changed: Sequence[WatchedFile], gone: Sequence[WatchedFile]) -> None:
        with self._lock:
            for waiting in () if self._scanned else list(self.context.queue.entries()):
                if any(queue.entry(waiting.key) for queue, _ in self._takers):
                    self.context.queue.drop(waiting)  # An earlier agent took it, so the sinks count its loss.
            # A file that is renamed stays with its sender, which claims the new name before the others may.
            senders = self._senders(changed, gone) if self._mounts else {}
            for file in changed if senders else ():
                if file.inode in senders and file.grows and self._hint(file) is not Hint.SIBLINGS:
                    self._hints[file.name] = Hint.MINE if senders[file.inode] else Hint.LAST_RESORT
            for name in {
                file.name for file in gone if self._mounts and not self.context.queue.find(file.name)
            }:
                self._theirs.pop(name, None)
                self._hints.pop(name, None)
                if self._ours.pop(name, None):
                    self._last_seen[name] = self.context.clock.now()
                    if entry := self.context.queue.entry(name):
                        self.context.queue.drop(entry)  # The sinks have the file, and count its loss.
            ours, undecided = [], self._successors_without_claim(gone)
            for file in changed:
                if file.root.path not in self._mounts:
                    ours.append(file)
                elif any(takes(file) for _, takes in self._takers):
                    takes_now, needs_claim = self._sort(file)
                    ours += [file] * takes_now
                    undecided += [file] * needs_claim
            self._pass_on(ours, gone)
            self.context.queue.update(undecided, gone if self._mounts else ())
            self._scanned = True

    def flush(self) -> None:
        self._queue_rechecks()
        waiting = [(entry, file) for entry, file in self.context.queue.waiting() if self._is_due(entry, file)]
        # Names go in their order, from the end of this list, so that a rotated log is known as one.
        due = sorted(waiting, key=lambda each: each[1].kind != "events")[::-1]
        try:
            while due:
                self.context.working()
                self._claim(*due[-1])
                due.pop()
                self._wake_sinks()
        except ServiceError:
            # The other sinks must not wait for the store. The claims follow when it is back.
            with self._lock:
                there = [file for entry, file in due if not entry.gone_at and file.name not in self._ours]
                self._take(list(filter(self._takes_without_claim, there)))
            self._wake_sinks()
            raise
        # Another pod may hold a deleted file open, and must still find the claim when its own turn comes.
        before = self.context.clock.now() - RECHECK_SECONDS - self._last_resort_seconds
        for name in [name for name, at in self._last_seen.copy().items() if self._scanned and at < before]:
            del self._last_seen[name]
            if not self.context.queue.find(name):
                self._forget_claims(name)

    def release(self) -> None:
        """Call this when the sinks have stopped."""
        with self._lock:
            claimed = sorted(
                (each for each in self._ours.values() if each.key), key=lambda each: -each.file.modified_ns
            )
        for file, key in claimed[:MOST_RELEASED]:
            entries = {queue.name: queue.entry(file.name) for queue, _ in self._takers}
            positions = {sink: at for sink, entry in entries.items() if entry and (at := entry.reached).head}
            try:
                claim = Claim(self._settings.identity.rank, released=True, positions=positions)
                self.context.store().put(key, msgspec.json.encode(claim))
                if file.path.stat().st_size > max(
                    (entry.size for entry in entries.values() if entry), default=0
                ):
                    self.context.ledger.note(
                        f"{file.name} was still growing when this pod stopped. The rest is left to any pod "
                        "that outlives it."
                    )
            except (OSError, ServiceError) as error:
                self.context.ledger.note(f"{file.name} could not be handed to other pods: {describe(error)}")

    def _senders(self, changed: Sequence[WatchedFile], gone: Sequence[WatchedFile]) -> dict[int, bool]:
        """By inode, whether we sent each file that has lost its name, also while no agent was running.

        The sinks must get its new name in this same scan, or they would count the old one as lost.
        """
        queues = [queue for queue, _ in self._takers]
        senders = {
            file.inode: file.name in self._ours
            or (file.name not in self._theirs and any(queue.entry(file.name) for queue in queues))
            for file in gone
            if file.grows
        }
        by_inode = {} if self._scanned else {file.inode: file for file in changed if file.grows}
        for entry in (entry for queue in queues if by_inode for entry in queue.entries()):
            file = by_inode.get(entry.inode)
            if file and file.name != entry.name and not entry.gone_at and is_found_in(file, entry):
                senders[file.inode] = True
        return senders

    def _successors_without_claim(self, gone: Sequence[WatchedFile]) -> list[WatchedFile]:
        """A log that was taken in an outage has rotated. The sinks count its loss, so we must not as well."""
        queue, names = (
            self.context.queue,
            [file.name for file in gone if file.grows and file.name in self._ours],
        )
        entries = list(filter(None, map(queue.entry, names)))
        for entry in entries:
            queue.drop(entry)
        return list(filter(None, (queue.find(entry.name) for entry in entries)))

    def _hint(self, file: WatchedFile) -> Hint:
        return self._hints.get(file.name) or self._ownership.hint(file)

    def _sort(self, file: WatchedFile) -> tuple[bool, bool]:
        """Whether the sinks get this version now, and whether it waits for a claim."""
        hint, ours, theirs = self._hint(file), self._ours.get(file.name), self._theirs.get(file.name)
        if ours and (file.grows or ours.key):
            self._ours[file.name] = ours._replace(file=file)
            return True, False
        if theirs and (file.grows or theirs.recheck_at):
            self._theirs[file.name] = theirs._replace(file=file, changed=True)
            return False, False
        is_alone = self._ownership.hint(file) is Hint.MINE and file.kind in ("artifact", "text")
        by_name = is_alone or not self._settings.storage
        # An earlier attempt may have sent part of a file that was here at the start, so its claim is first.
        is_known = self._scanned or file.name in self._hints
        takes_now = self._takes_without_claim(file) if by_name else hint is Hint.MINE and is_known
        self._ours.pop(file.name, None)
        self._theirs.pop(file.name, None)
        if takes_now:
            self._ours[file.name] = _Ours(file)
        elif by_name or hint is Hint.SIBLINGS:
            self._theirs[file.name] = _Theirs(file)
        return takes_now, not by_name and hint is not Hint.SIBLINGS

    def _queue_rechecks(self) -> None:
        now, draining = self.context.clock.now(), self.context.stop.draining
        with self._lock:
            for name, (file, recheck_at, changed) in list(self._theirs.items()):
                if changed and recheck_at is not None and (now >= recheck_at or draining):
                    del self._theirs[name]
                    self.context.queue.update([file])

    def _is_due(self, entry: Entry, file: WatchedFile) -> bool:
        if self.context.stop.draining:
            return True
        now, scan = self.context.clock.now(), self._settings.flush_seconds
        wait = self._last_resort_seconds if self._hint(file) is Hint.LAST_RESORT else 0
        if file.grows or self._is_restless(entry):
            return now - entry.since >= wait + RESTLESS_SECONDS * (not file.grows)
        return now - entry.changed_at >= wait + scan / 2

    def _is_restless(self, entry: Entry) -> bool:
        return entry.changed_at - entry.since >= RESTLESS_SECONDS

    def _claim(self, entry: Entry, file: WatchedFile) -> None:
        assert self._settings.storage  # Without it, no file waits for a claim.
        rank, lasting = self._settings.identity.rank, file.grows or self._is_restless(entry)
        stem = layout.staging(self._settings.storage, self._settings.identity).claim(
            self._digest(file, lasting)
        )
        claim: Claim | None = Claim(rank)
        for generation in count():
            try:
                self.context.store().put(f"{stem}.{generation}", msgspec.json.encode(claim), create_only=True)
                break
            except ConflictError:
                claim = self._read(f"{stem}.{generation}")
            except UnsupportedError:
                claim = None
            if claim is None or not claim.released:
                break
            claim = Claim(rank, positions=claim.all_positions())
        if claim is None:
            self.context.ledger.note(_NO_CLAIMS)
        elif claim.rank == rank:
            self._forget_claims(file.name, but=[f"{stem}.{each}" for each in range(generation + 1)])
        self._follow(claim, entry, file, f"{stem}.{generation}" if claim and lasting else "")

    def _follow(self, claim: Claim | None, entry: Entry, claimed: WatchedFile, key: str) -> None:
        """Do as a claim says. The scan went on during its request, so a newer version may wait by now."""
        ours = claim.rank == self._settings.identity.rank if claim else self._takes_without_claim(claimed)
        with self._lock:
            if self.context.queue.entry(entry.key) is not entry:
                return
            for queue, _ in self._takers if ours else ():
                if claim and (position := claim.all_positions().get(queue.name)):
                    queue.inherited.put(claimed.name, position)
            if entry.gone_at:  # The file is deleted and still open, which only this queue knows.
                if ours and not self.context.queue.find(claimed.name):
                    self._pass_on([claimed], gone=[])
                    self._pass_on([], gone=[claimed])
                self.context.queue.drop(entry)
                return
            file = (self.context.queue.find(claimed.name) or claimed) if key or claimed.grows else claimed
            if ours:
                self._take([file], key)
            elif claim and file.name in self._ours:
                self.context.ledger.note(
                    f"Rank {claim.rank} sends {file.name} too: the store was unreachable."
                )
            else:
                recheck_at = self.context.clock.now() + RECHECK_SECONDS if key else None
                self._theirs[file.name] = _Theirs(file, recheck_at, file.version != claimed.version)
                for queue, _ in self._takers:  # An agent before this one may have taken it during an outage.
                    if (taken := queue.entry(file.name)) and taken.unsent:
                        queue.drop(taken)
            if key or file.grows or entry.file == claimed:
                self.context.queue.drop(entry)

    def _forget_claims(self, name: str, but: Sequence[str] = ()) -> None:
        """Delete our claims on a file's earlier versions, or on a file that is gone."""
        for key in set(self._won.get(name) or ()).difference(but):
            with suppress(ServiceError):  # A claim that stays costs only its few bytes.
                self.context.store().delete(key)
        self._won.put(name, but) if but else self._won.delete(name)

    def _read(self, key: str) -> Claim | None:
        try:
            return msgspec.json.decode(self.context.store().get(key), type=Claim)
        except (DeniedError, msgspec.DecodeError):
            return None
        except MissingError:  # Its holder has just moved on to a later version.
            return Claim("")

    def _takes_without_claim(self, file: WatchedFile) -> bool:
        return self._ownership.takes_without_claim(file, self._mounts[file.root.path].local)

    def _take(self, files: Sequence[WatchedFile], key: str = "") -> None:
        self._ours.update((file.name, _Ours(file, key)) for file in files)
        self._pass_on(files, ())

    def _pass_on(self, changed: Sequence[WatchedFile], gone: Sequence[WatchedFile]) -> None:
        for queue, takes in self._takers:
            queue.update(filter(takes, changed), filter(takes, gone))

    def _outstanding(self) -> SinkRecord:
        files = [each.file for each in list(self._theirs.values())]
        left = add_omissions(omission(Reason.LEFT_TO_ANOTHER_POD, file.name, file.size) for file in files)
        return SinkRecord(written_bytes=sum(file.size for file in files), skipped=left)

    def _digest(self, file: WatchedFile, lasting: bool) -> str:
        """Equal for two pods of a run only if they see the same file: a name alone may be on two volumes."""
        identity, mount = self._settings.identity, self._mounts[file.root.path]
        volume = (mount.location, Path("/proc/sys/kernel/random/boot_id").read_text() if mount.local else "")
        version = () if lasting else (file.size, file.modified_ns)
        return layout.digest(repr((identity.namespace, identity.run_name, volume, file.relative, version)))
