"""What has been sent of each file, kept so that a restart or a second `sync` sends only what is new."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

import msgspec

from runtelemetry.agent.sinks.database import Database


class Sent(msgspec.Struct, frozen=True, array_like=True):
    key: str
    version: str  # of the file
    size: int
    tag: str  # these two are the store's, for appending
    store_version: str
    first_at: float
    last_at: float
    owned: bool = (
        True  # False if another pod had sent this very file, so that its object is not ours to change
    )
    checksum: int | None = None  # of all that was sent; only for a file that may grow
    grew: bool = False  # whether the last change only added to the end


class Ledger:
    def __init__(self, folder: Path) -> None:
        schema = "CREATE TABLE IF NOT EXISTS sent (name BLOB PRIMARY KEY, facts BLOB) WITHOUT ROWID;"
        self._database = Database(folder / "ledger.db", schema)

    def get(self, name: str) -> Sent | None:
        with self._database.transaction() as sql:
            row = sql.execute("SELECT facts FROM sent WHERE name = ?", [os.fsencode(name)]).fetchone()
        return msgspec.msgpack.decode(row[0], type=Sent) if row else None

    def put(self, name: str, sent: Sent) -> None:
        # The object's metadata says the same, so a lost row costs only a request.
        with suppress(sqlite3.OperationalError), self._database.transaction() as sql:
            sql.execute("REPLACE INTO sent VALUES (?, ?)", [os.fsencode(name), msgspec.msgpack.encode(sent)])
