"""A profiling session is a folder of files, and becomes one point that names them all."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from runtelemetry.agent.discovery.files import PROFILE_PATH, WatchedFile
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.entry import Entry
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.pipeline.redaction import printable
from runtelemetry.agent.pipeline.runner import Waiting
from runtelemetry.agent.pipeline.stages import Receipt
from runtelemetry.agent.sinks.vertex.points import Blob, Kind, Series, ValueType
from runtelemetry.contract.reasons import Reason
from runtelemetry.stores import Store

QUIET_SECONDS = 5
SESSIONS = "vertex/profiles"
_KIND = Kind(ValueType.BLOB_SEQUENCE, "profile")


class Profiles:
    def __init__(
        self, context: Context, run_of: Callable[[str], str], write: Callable[[list[Series], Receipt], None]
    ) -> None:
        self._context, self._run_of, self._write = context, run_of, write
        # For each session, this holds the size and time of each file that its point names.
        self._sessions = context.state.table(SESSIONS, dict[str, str])

    def forget(self) -> None:
        for session, _ in self._sessions.items():
            self._sessions.delete(session)

    def send(self, queue: FileQueue, waiting: Waiting) -> None:
        context, by_session = self._context, defaultdict(list)
        for entry, file in waiting:
            if context.stop.draining or context.clock.now() - entry.changed_at >= QUIET_SECONDS:
                by_session[printable(file.name).rpartition("/")[0]].append((entry, file))
        for session, members in by_session.items():
            self._send_session(queue, session, members)

    def _send_session(self, queue: FileQueue, session: str, members: Waiting) -> None:
        named, receipt, unread = self._sessions.get(session) or {}, Receipt(), set[str]()
        # A later point replaces the earlier one, so it has to name the earlier files too.
        blobs = {name: Blob(name, lambda store, key: True) for name in named}
        before = dict(named)
        for entry, file in members:
            name = printable(file.name).rpartition("/")[2]
            named[name] = f"{file.size}:{file.modified_ns}"
            if before.get(name) != named[name]:
                blobs[name] = Blob(name, partial(self._upload, queue, entry, file, unread))
        if named != before and (match := PROFILE_PATH.fullmatch(members[0][1].name)):
            point = self._context.clock.wall(), [blobs[name] for name in sorted(blobs)]
            self._write(
                [Series(self._run_of(match["folder"] or ""), printable(match["session"]), _KIND, {0: point})],
                receipt,
            )
        with self._context.state.lock:
            if receipt.items:
                self._context.ledger.sent(receipt.items, receipt.size)
            if not (receipt.lost or unread):
                self._sessions.put(session, named)
            for entry, file in (each for each in members if each[1].name not in unread):
                if entry.file == file and not receipt.lost:
                    self._context.ledger.book(delivered=entry.unsent)
                    queue.advance(entry, Position(entry.size))
                queue.done(entry, file, Reason(receipt.lost[0].reason) if receipt.lost else None)

    def _upload(
        self, queue: FileQueue, entry: Entry, file: WatchedFile, unread: set[str], store: Store, key: str
    ) -> bool:
        if (opened := queue.open(entry, file)) is None:
            unread.add(file.name)
            return False
        with opened[1] as content:
            store.upload(key, content.stream, content.size, check=self._context.working)
        return True
