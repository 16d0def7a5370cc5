"""SQLite in a sink's state folder, for state that is too large to rewrite whole or to hold in memory."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

# This survives a kill of the agent. It does not wait for the disk, which the trainer may be keeping busy.
_SETUP = "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = OFF; PRAGMA cache_size = -512;"


def _remove_if_damaged(path: Path) -> None:
    """A power cut can do that. Sending again is better than never sending."""
    try:
        with closing(sqlite3.connect(path)) as connection:
            if connection.execute("PRAGMA quick_check").fetchone() == ("ok",):
                return
    except sqlite3.OperationalError:  # the disk's fault, not the file's
        raise
    except sqlite3.DatabaseError:
        pass
    log.warning("Discarding %s, which is damaged, so some data may be sent again", path)
    path.unlink()


class Database:
    """Moves to memory if the disk fails, since a full disk is when the data most needs to leave."""

    def __init__(self, path: Path, schema: str) -> None:
        self._path = path
        self._lock = threading.RLock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_if_damaged(path)
            self._connection = sqlite3.connect(path, check_same_thread=False)
            self._connection.executescript(_SETUP + schema)
        except (OSError, sqlite3.DatabaseError) as error:
            self._connection = self._in_memory(error)
            self._connection.executescript(schema)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of it is saved or none. After an error of the disk's, the next one will work."""
        with self._lock:
            try:
                with self._connection:
                    yield self._connection
            except sqlite3.OperationalError as error:
                copy = self._in_memory(error)
                self._connection.backup(copy)
                self._connection.close()
                self._connection = copy
                raise

    def _in_memory(self, error: Exception) -> sqlite3.Connection:
        log.warning("Cannot write %s, so a restart may send data again: %s", self._path, error)
        return sqlite3.connect(":memory:", check_same_thread=False)
