"""JSON Lines files and checkpoint records, as entries in Cloud Logging.

The runner turns lines into entries and commits them to a bounded backlog, which they leave at a set pace.
"""

from pathlib import Path

from runtelemetry.agent.discovery.files import Root, WatchedFile
from runtelemetry.agent.pipeline.context import Context, Job
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.sinks.early_probe import PROBE_SECONDS, EarlyProbe
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.settings import Settings
from runtelemetry.relay.files import CHECKPOINTS, read_counts

LOST_CHECKPOINTS = "cloudLogging/lost-checkpoints"


def checkpoint_files(console_dir: str) -> dict[str, WatchedFile]:
    """The records that the relays have found in their consoles. A file's `folder` is its container's name."""
    paths = Path(console_dir).glob(f"*/{CHECKPOINTS}")
    found = (
        WatchedFile(Root(console_dir), f"{path.parent.name}/{path.name}", "log").at(path.lstat())
        for path in paths
    )
    return {file.name: file for file in found if file.size}


def probe(settings: Settings) -> None:
    from runtelemetry.agent.sinks.cloud_logging.writer import Writer

    Writer(settings).probe(PROBE_SECONDS)


class Dormant:
    """Google's SDK takes tens of megabytes, which a rank that writes no log need not pay, unless it is 0."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._files: dict[str, WatchedFile] = {}
        self._checkpoints = context.new_queue("checkpoints", lambda name: self._files.get(name))
        self._lost = context.state.table(LOST_CHECKPOINTS, int)
        self._sink: Job | None = None
        self._probe = EarlyProbe(context, lambda: probe(context.settings))

    def flush(self) -> float | None:
        context = self._context
        self._count_lost_checkpoints()
        self._files = checkpoint_files(context.settings.console_dir)
        self._checkpoints.update(self._files.values())
        if self._sink is None:
            with context.state.lock:
                queued = context.state.query("SELECT 1 FROM backlog LIMIT 1").fetchall()
            if not (queued or context.ledger.totals.written_bytes or context.queue.waiting()):
                self._probe.if_idle()
                return None
            from runtelemetry.agent.sinks.cloud_logging.sink import CloudLoggingSink

            self._sink = CloudLoggingSink(context, self._checkpoints)
        return self._sink.flush()

    def _count_lost_checkpoints(self) -> None:
        """A relay that finds the disk full can only count what it could not write."""
        lost = sum(
            read_counts(str(folder))[1] for folder in Path(self._context.settings.console_dir).glob("*/")
        )
        with self._context.state.lock:
            if lost > (counted := self._lost.get() or 0):
                self._context.ledger.book(
                    lost=[omission(Reason.NO_ROOM, "checkpoint records", count=lost - counted)]
                )
                self._lost.put("", lost)


create = Dormant
