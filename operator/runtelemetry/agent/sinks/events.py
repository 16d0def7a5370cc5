"""Event files to a bucket: each run folder's records, once and in order, in one growing object."""

from collections.abc import Iterable
from posixpath import join

from msgspec.structs import replace

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.pipeline.runner import Runner
from runtelemetry.agent.pipeline.stages import Processor
from runtelemetry.agent.sinks.bucket.sink import BucketSink
from runtelemetry.agent.sources.events import EventSource
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.settings import Interval
from runtelemetry.stores import layout

# Bookmarks of release 0.1.0 do not say whether last points were held back, so its state folder has to.
OLD_BOOKMARKS_HOLD = "events/old-bookmarks-hold"


def run_keys(pod_folder: str, folder: str) -> layout.Numbered:
    # A key must be valid Unicode, which a folder's name need not be.
    name = layout.not_events(folder).encode(errors="backslashreplace").decode()
    return layout.events_keys(join(pod_folder, name).rstrip("/"))


class EventStreams(BucketSink):
    def __init__(self, context: Context) -> None:
        storage = context.settings.storage
        assert storage
        folder = layout.pod_folder(storage, context.settings.identity)
        processors: list[Processor] = []
        if storage.interval != Interval():
            from runtelemetry.agent.processors.summaries import thinning  # Only an interval needs protobuf.

            processors = thinning(context, context.queue, storage.interval, Reason.THINNED)
        super().__init__(context, folder, lambda partition: run_keys(folder, partition))
        self._old_bookmarks_hold = context.state.table(OLD_BOOKMARKS_HOLD, bool).get()
        self._runner = Runner(context, EventSource(), self, processors)

    def stored(self, file: WatchedFile, head: bytes) -> Iterable[tuple[str, Position]]:
        found = super().stored(file, head)
        return [
            (name, replace(at, holding=True) if self._old_bookmarks_hold and at.checksum is None else at)
            for name, at in found
        ]

    def carry(self) -> None:
        self._runner.flush()


create = EventStreams
