"""The one store for all that outlives a restart of the agent: positions, counts, losses and queued entries.

Changes gather in memory, and `save` writes them in one transaction. Whoever changes several things that must
agree holds `lock` meanwhile, so a kill leaves either all of them or none.
"""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

log = logging.getLogger(__name__)
T = TypeVar("T")

FILE_NAME = "state.db"
VERSION = 1
_PAGE_ROWS = 500
# These settings survive a kill of the agent, and do not wait for a disk that the trainer may keep busy.
_SETUP = f"""
    PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = OFF;
    PRAGMA cache_size = -512; PRAGMA user_version = {VERSION};
    CREATE TABLE IF NOT EXISTS rows (tab TEXT, key BLOB, value BLOB, PRIMARY KEY (tab, key)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS backlog (id INTEGER PRIMARY KEY, step INTEGER, size INTEGER, encoded BLOB);
"""


class State:
    """It moves to memory if the disk fails, since a full disk is when the data most needs to leave."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = threading.RLock()
        self.before_save: list[Callable[[], None]] = []
        self._unsaved: dict[tuple[str, bytes], bytes | None] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _remove_if_unusable(folder / FILE_NAME)
            self._sql = sqlite3.connect(folder / FILE_NAME, check_same_thread=False)
            self._sql.executescript(_SETUP)
        except (OSError, sqlite3.DatabaseError) as error:
            self._sql = self._in_memory(error)
            self._sql.executescript(_SETUP)

    def table(self, name: str, shape: type[T]) -> "Table[T]":
        return Table(self, name, shape)

    def query(self, statement: str, *values: object) -> sqlite3.Cursor:
        """Read what has been saved. Hold `lock` until the last row is taken."""
        return self._sql.execute(statement, values)

    def save(self, also: Callable[[sqlite3.Connection], object] | None = None) -> None:
        """`also` writes more in the same transaction."""
        with self.lock:
            for prepare in self.before_save:
                prepare()
            if not (self._unsaved or also):
                return
            try:
                self._write(also)
            except sqlite3.OperationalError as error:
                with closing(self._sql) as on_disk:
                    self._sql = self._in_memory(error)
                    on_disk.backup(self._sql)
                self._write(also)
            self._unsaved.clear()

    def close(self) -> None:
        with self.lock:
            self._sql.close()

    def read(self, table: str, key: bytes) -> bytes | None:
        with self.lock:
            if (table, key) in self._unsaved:
                return self._unsaved[table, key]
            row = self.query("SELECT value FROM rows WHERE tab = ? AND key = ?", table, key).fetchone()
        return row[0] if row else None

    def write(self, table: str, key: bytes, value: bytes | None) -> None:
        with self.lock:
            self._unsaved[table, key] = value

    def _write(self, also: Callable[[sqlite3.Connection], object] | None) -> None:
        changes = self._unsaved.items()
        with self._sql as sql:
            sql.executemany(
                "DELETE FROM rows WHERE tab = ? AND key = ?", (at for at, new in changes if not new)
            )
            sql.executemany("REPLACE INTO rows VALUES (?, ?, ?)", ((*at, new) for at, new in changes if new))
            if also:
                also(sql)

    def _in_memory(self, error: Exception) -> sqlite3.Connection:
        log.warning("Cannot keep state in %s, so a restart may send data again: %s", self.folder, error)
        return sqlite3.connect(":memory:", check_same_thread=False)


class Table(Generic[T]):
    """Values of one type, by key. A key may be any file's name, even one that is not valid Unicode."""

    def __init__(self, state: State, name: str, shape: type[T]) -> None:
        self._state, self._name = state, name
        self._decode = msgspec.msgpack.Decoder(shape).decode

    def get(self, key: str = "") -> T | None:
        value = self._state.read(self._name, os.fsencode(key))
        return self._decode(value) if value else None

    def put(self, key: str, value: object) -> None:
        self._state.write(self._name, os.fsencode(key), msgspec.msgpack.encode(value))

    def delete(self, key: str) -> None:
        self._state.write(self._name, os.fsencode(key), None)

    def items(self) -> Iterator[tuple[str, T]]:
        """A page at a time, since a table may be larger than the agent's memory."""
        self._state.save()
        statement = f"SELECT key, value FROM rows WHERE tab = ? AND key >= ? ORDER BY key LIMIT {_PAGE_ROWS}"
        start = b""
        while True:
            with self._state.lock:
                rows = self._state.query(statement, self._name, start).fetchall()
            yield from ((os.fsdecode(key), self._decode(value)) for key, value in rows)
            if len(rows) < _PAGE_ROWS:
                return
            start = rows[-1][0] + b"\0"


def _remove_if_unusable(path: Path) -> None:
    """A power cut can damage the file, or a later release wrote it. Sending again is better than never."""
    try:
        with closing(sqlite3.connect(path)) as sql:
            (version,), (health,) = (
                sql.execute(f"PRAGMA {ask}").fetchone() for ask in ("user_version", "quick_check")
            )
            if version <= VERSION and health == "ok":
                return
    except sqlite3.OperationalError:  # The disk is at fault, and not the file.
        raise
    except sqlite3.DatabaseError:
        pass
    log.warning("Discarding %s, which this release cannot read, so some data may be sent again", path)
    path.unlink()
