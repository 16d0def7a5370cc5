"""JSON Lines files and checkpoint records, as entries in Cloud Logging.

files -> intake (lines -> entries, thinned) -> backlog (on disk, bounded) -> sink (paced) -> writer
"""

from runtelemetry.agent.context import Context, Sink
from runtelemetry.agent.sinks.cloud_logging import checkpoints

BACKLOG_FILE = "backlog.db"


def create(context: Context) -> Sink:
    return _Dormant(context)


class _Dormant:
    """Google's SDK takes tens of megabytes, which a pod that writes no structured log should not pay."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._sink: Sink | None = None

    def flush(self) -> float | None:
        context = self._context
        checkpoints.count_lost(context)
        if self._sink is None:
            backlog = context.state.folder / BACKLOG_FILE
            if not (context.feed.changed() or checkpoints.files(context) or backlog.exists()):
                return None
            from runtelemetry.agent.sinks.cloud_logging.sink import CloudLoggingSink

            self._sink = CloudLoggingSink(context, backlog)
        return self._sink.flush()
