"""Archives each container's whole console in `storage`, from the spool that its relay writes."""

import secrets
from collections import defaultdict

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.entry import Entry
from runtelemetry.agent.pipeline.runner import Runner
from runtelemetry.agent.pipeline.stages import Batch
from runtelemetry.agent.sinks.bucket.sink import BucketSink, RawBatch
from runtelemetry.agent.sinks.patience import Patience
from runtelemetry.agent.sources.console import ConsoleSource, SpoolFile, spool_files
from runtelemetry.relay.files import write_archived
from runtelemetry.stores import layout

BATCH_BYTES = 4 * 2**20
SPOOL_ID = "console/spool"
_LOOK_SECONDS = 1.0  # A flood fills the spool long before the next scan, so we look at it more often.
_NO_RELAY = "no relay ran, so there is no console to archive; see the start of the trainer's log"


class ConsoleArchive(BucketSink):
    def __init__(self, context: Context) -> None:
        storage, identity = context.settings.storage, context.settings.identity
        assert storage
        folder = layout.console_folder(storage, identity)
        super().__init__(context, folder, lambda container: layout.console_keys(storage, identity, container))
        # Without a cluster, a later run may have this folder in the bucket but a new spool.
        ids = context.state.table(SPOOL_ID, bytes)
        self._spool_id = ids.get() or secrets.token_hex(8).encode()
        ids.put("", self._spool_id)
        self._spools: dict[str, SpoolFile] = {}
        self._due_at: dict[str, float] = {}
        self._patience: dict[str, Patience] = defaultdict(Patience)
        context.queue.find = lambda container: self._spools.get(container)
        self._runner = Runner(context, ConsoleSource(), self)

    def flush(self) -> float | None:
        context, draining = self.context, self.context.stop.draining
        self._spools = spool_files(context.settings.console_dir, self._spool_id, ended=draining)
        context.queue.update(file for file in self._spools.values() if file.size)
        if draining and not self._spools:
            context.ledger.note(_NO_RELAY)
        again = super().flush()
        return again if again is not None or draining else _LOOK_SECONDS

    def carry(self) -> None:
        context = self.context
        for entry, file in context.queue.waiting():
            if context.stop.draining or entry.unsent >= BATCH_BYTES or self._is_due(entry, file):
                self._runner.flush([(entry, file)])
                self._free(file.name)
                self._due_at[file.name] = context.clock.now() + context.flush_seconds

    def batch(self, partition: str) -> Batch:
        self.context.give_way()
        self._free(partition)  # During a flood, the relay needs the room of each batch that has left.
        self.stream(partition)
        return RawBatch(self, partition, BATCH_BYTES, BATCH_BYTES)

    def _is_due(self, entry: Entry, file: WatchedFile) -> bool:
        context, now = self.context, self.context.clock.now()
        if not (context.settings.identity.speaks_for_run or context.trainer_exit()):
            with file.open()[1] as spool:
                if not self._patience[file.name].is_over(
                    spool, entry.position.offset, now, context.flush_seconds
                ):
                    entry.since = now  # Lines that wait on purpose are not late.
                    return False
        return now >= self._due_at.get(file.name, -1)

    def _free(self, container: str) -> None:
        entry, file = self.context.queue.entry(container), self._spools.get(container)
        if entry and file and entry.position.offset:
            file.spool().free(min(entry.position.offset, self.context.console_read_to(container)))
            write_archived(str(file.path), entry.position.offset)


create = ConsoleArchive
