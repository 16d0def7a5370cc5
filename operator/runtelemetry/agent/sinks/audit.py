"""Checks that a bucket still holds what was sent to it, since its owner may empty it at any time."""

from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from posixpath import dirname, join

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.entry import Entry
from runtelemetry.errors import DeniedError, ServiceError


class Audit:
    """A restarted agent lists its objects. At its end, an agent looks for one, and lists if it is gone."""

    def __init__(
        self, context: Context, folder: str, key_of: Callable[[Entry], str] = attrgetter("stored_at")
    ) -> None:
        self._key_of = key_of
        self._context, self._store, self._folder = context, context.store, folder
        self.owed = bool(context.ledger.totals.delivered_bytes or context.ledger.totals.sent_bytes)
        self._checked_at = context.ledger.totals.delivered_bytes

    def if_owed(self) -> None:
        if self.owed:
            self.check_all()

    def at_end(self) -> bool:
        """Returns whether there is more to send."""
        context = self._context
        delivered = context.ledger.totals.delivered_bytes
        if not context.stop.draining or delivered == self._checked_at or context.queue.waiting():
            return False
        self._checked_at = delivered
        with suppress(ServiceError):  # All was acknowledged, so an outage now is no reason to hold the pod.
            key = next(
                filter(None, (entry.stored_at for entry in context.queue.entries())),
                context.queue.forgotten_at,
            )
            if key and self._store().head(key) is None:
                self.check_all()
        return bool(context.queue.waiting())

    def check_all(self) -> None:
        self.owed = True
        # Hashes take a fraction of the memory of 100,000 keys.
        listed: dict[str, set[int]] = {}

        def missing(entry: Entry) -> bool:
            if not entry.stored_at:
                return False
            own = join(self._folder, "")
            prefix = (
                own
                if entry.stored_at.startswith(own)
                else join(dirname(entry.stored_at), "") or entry.stored_at
            )
            if prefix not in listed:
                listed[prefix] = {hash(each.key) for each in self._store().list(prefix)}
            self._context.working()
            return hash(self._key_of(entry)) not in listed[prefix]

        with suppress(DeniedError):  # Credentials that cannot list leave us with our own account.
            self._context.queue.send_again(missing)
        self.owed = False
