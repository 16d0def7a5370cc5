"""What has been sent of each file, kept so that a restart or a second `sync` sends only what is new."""

import sqlite3
from contextlib import suppress
from pathlib import Path

import msgspec

from runtelemetry.agent.sinks.artifacts.naming import Names, digest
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
    def __init__(self, folder: Path, names: Names) -> None:
        schema = "CREATE TABLE IF NOT EXISTS sent (id TEXT PRIMARY KEY, facts BLOB) WITHOUT ROWID;"
        self._database = Database(folder / "ledger.db", schema)
        self._names = names

    def get(self, file: WatchedFile) -> Sent | None:
        with self._database.transaction() as sql:
            row = sql.execute("SELECT facts FROM sent WHERE id = ?", [self._id(file)]).fetchone()
        return msgspec.msgpack.decode(row[0], type=Sent) if row else None

    def put(self, file: WatchedFile, sent: Sent) -> None:
        # The object's metadata says the same, so a lost row costs only a request.
        with suppress(sqlite3.OperationalError), self._database.transaction() as sql:
            sql.execute("REPLACE INTO sent VALUES (?, ?)", [self._id(file), msgspec.msgpack.encode(sent)])

    def _id(self, file: WatchedFile) -> str:
        """With the remote name, so that a changed rule takes effect at the next `sync`."""
        return digest(file.name, self._names.wanted(file))
