"""When a file that has changed is worth sending."""

from runtelemetry.agent.sinks.artifacts.ledger import Sent
from runtelemetry.agent.sources.files import WatchedFile

# These make sense after any whole line, so they are sent while they still grow.
_LINE_FILES = (".log", ".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".out", ".err", "stdout", "stderr")

# Every update reads the whole file, here or on the server. This bounds that work for a large file.
_REREAD_BYTES_PER_SECOND = 4 * 2**20

# Where each update costs the file's whole size, waiting for it to grow by a share keeps the total linear:
# 17 times the file is retained, or 3 times the file is sent.
SHARE_IF_VERSIONS_ARE_KEPT = 1 / 16
SHARE_IF_SENT_WHOLE = 1 / 2


def holds_lines(file: WatchedFile) -> bool:
    return file.relative.endswith(_LINE_FILES)


def settling_seconds(flush_seconds: float) -> float:
    """For how long a file must stay the same to count as finished."""
    return min(max(flush_seconds, 1), 5)


def seconds_until_update(sent: Sent, size: int, share: float, now: float) -> float:
    """A file that stops short of its share is sent once it has aged by that share instead."""
    pause = sent.size / _REREAD_BYTES_PER_SECOND
    if sent.grew and sent.size < size < sent.size * (1 + share):
        pause = max(pause, (sent.last_at - sent.first_at) * share)
    return pause - abs(now - sent.last_at)  # by distance, in case the clock was set back
