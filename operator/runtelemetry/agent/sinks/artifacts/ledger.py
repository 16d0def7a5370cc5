"""What has been sent of each file, kept so that a restart or a second `sync` sends only what is new."""

import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from runtelemetry.agent.sinks.artifacts.naming import digest
from runtelemetry.agent.sinks.database import Database
from runtelemetry.agent.sources.files import WatchedFile


class Sent(msgspec.Struct, frozen=True, array_like=True):
    key: str
    owner: str  # not ours if another pod or attempt sent this very file
    version: str  # of the file
    size: int
    tag: str  # these two are the store's, for appending
    store_version: str
    first_at: float
    last_at: float
    checksum: int | None = None  # of all that was sent; only for a file that may grow
    grew: bool = False  # whether the last change only added to the end


class Ledger:
    """A file is known by its name and the remote name it wants, so that a changed rule sends it again."""

    def __init__(self, folder: Path) -> None:
        schema = "CREATE TABLE IF NOT EXISTS sent (id TEXT PRIMARY KEY, facts BLOB) WITHOUT ROWID;"
        self._database = Database(folder / "ledger.db", schema)
        self._unsaved: dict[str, Sent] = {}
        self._lock = threading.Lock()

    def get(self, file: WatchedFile, wanted: str) -> Sent | None:
        id_ = digest(file.name, wanted)
        with self._lock, self._database.transaction() as sql:
            if id_ in self._unsaved:
                return self._unsaved[id_]
            row = sql.execute("SELECT facts FROM sent WHERE id = ?", [id_]).fetchone()
        return msgspec.msgpack.decode(row[0], type=Sent) if row else None

    def put(self, file: WatchedFile, wanted: str, sent: Sent) -> None:
        with self._lock:
            self._unsaved[digest(file.name, wanted)] = sent

    def save(self) -> None:
        """Many rows at once. An object's metadata says the same, so a row lost to a kill costs little."""
        with self._lock, suppress(sqlite3.OperationalError):
            if self._unsaved:
                rows = ((id_, msgspec.msgpack.encode(sent)) for id_, sent in self._unsaved.items())
                with self._database.transaction() as sql:
                    sql.executemany("REPLACE INTO sent VALUES (?, ?)", rows)
                self._unsaved.clear()
