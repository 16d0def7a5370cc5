"""The job that scans the watched paths at each flush interval, and once more when the trainer has ended."""

from collections.abc import Callable

from runtelemetry.agent.discovery.claims import Claims
from runtelemetry.agent.discovery.open_files import LOOK_SECONDS
from runtelemetry.agent.discovery.scan import Scan
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.contract.record import SinkRecord

_UNFINISHED = (
    "The last scan of the watched paths did not finish, so files may be missing that are not counted. "
    "Watch a folder with fewer files, or give the pod a longer terminationGracePeriodSeconds."
)


class Scanning:
    def __init__(
        self,
        context: Context,
        scan: Scan,
        claims: Claims,
        wake_sinks: Callable[[], None],
        before_last: Callable[[], None],
    ) -> None:
        self._before_last = before_last
        self.ending = self.ended = False
        self._context, self._scan, self._claims, self._wake_sinks = context, scan, claims, wake_sinks
        self._due_at = -float("inf")
        self._complete = False  # After a failure, the queues may have missed what the scan had found.
        context.ledger.outstanding.append(self._outstanding)

    def flush(self) -> float | None:
        context, open_files = self._context, self._scan.open_files
        if self.ended:
            return None
        if self.ending:
            # Looking at everything can take seconds on a network volume, and the events must not wait.
            self._update()
            self._before_last()
            self._update(last=True)
            context.allowance.close()
            context.stop.draining = self.ended = True
            self._wake_sinks()
            return None
        open_files.let_go()
        if context.clock.now() >= self._due_at or open_files.any_deleted():
            self._due_at = context.clock.now() + context.flush_seconds
            self._update()
        seconds = max(0, self._due_at - context.clock.now())
        return min(seconds, LOOK_SECONDS) if open_files.need_watching else seconds

    def _update(self, last: bool = False) -> None:
        complete, self._complete = self._complete, False
        changes = self._scan.update(everything=last or not complete, last=last)
        self._context.ledger.book(written=sum(each.bytes for each in changes.lost), lost=changes.lost)
        self._claims.update(changes.changed if complete else self._scan.files(), changes.gone)
        self._context.state.save()
        self._complete = True
        self._wake_sinks()

    def _outstanding(self) -> SinkRecord:
        if self.ending and not self.ended:
            notes = (_UNFINISHED,) if self._context.stop.expired else ()
            return SinkRecord(pending_items=1, pending_examples=self._context.settings.paths, notes=notes)
        return SinkRecord()
