"""SQLite in a sink's state folder, for state that is too large to rewrite whole or to hold in memory."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

# Exclusive locking lets the write-ahead log work on a network file system too.
_SETUP = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -512;
"""


class Database:
    """Moves to memory if the disk fails, since a full disk is when the data most needs to leave."""

    def __init__(self, path: Path, schema: str) -> None:
        self._path = path
        self._lock = threading.RLock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(path, timeout=1, check_same_thread=False)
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
