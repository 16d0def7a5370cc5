"""The entries that wait to be sent.

They are saved in one transaction with the cursor of the file that they came from. So each line becomes an
entry once, and a replay repeats its timestamp and insert id, which is how Cloud Logging knows a duplicate.
"""

import sqlite3
from collections.abc import Callable

from runtelemetry.agent.sinks.cloud_logging.entries import Entry
from runtelemetry.agent.sinks.database import Database

SCHEMA = "CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, step INTEGER, encoded BLOB);"

# An id is a priority above a serial number, so the table's own order is: most severe first, then oldest.
_SERIAL_BITS = 48
_SERIALS = 2**_SERIAL_BITS


class Backlog:
    def __init__(self, database: Database) -> None:
        self._database = database
        with database.transaction() as sql:
            totals = f"SELECT count(*), total(length(encoded)), max(id & {_SERIALS - 1}) FROM entries"
            count, size, serial = sql.execute(totals).fetchone()
        self.count: int = count
        self.bytes = int(size)
        self._serial: int = serial or 0

    def add(self, entries: list[Entry], together_with: Callable[[sqlite3.Connection], None]) -> None:
        rows = [
            ((-entry.priority << _SERIAL_BITS) + serial, entry.step, entry.encoded)
            for serial, entry in enumerate(entries, self._serial + 1)
        ]
        with self._database.transaction() as sql:
            sql.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
            together_with(sql)
        self._serial += len(entries)
        self.count += len(entries)
        self.bytes += sum(len(entry.encoded) for entry in entries)

    def first(self, admit: Callable[[int], bool]) -> dict[int, Entry]:
        """The most urgent entries by id, for as long as `admit` accepts their sizes."""
        batch = {}
        with self._database.transaction() as sql:
            for id_, step, encoded in sql.execute("SELECT * FROM entries ORDER BY id"):
                if not admit(len(encoded)):
                    break
                batch[id_] = Entry(-(id_ >> _SERIAL_BITS), step, encoded)
        return batch

    def remove(self, batch: dict[int, Entry]) -> None:
        self._delete({id_: len(entry.encoded) for id_, entry in batch.items()})

    def shed(self, limit: int) -> tuple[int, int]:
        """Drop the oldest entries of the lowest priority down to `limit` bytes. Returns count and bytes."""
        count, size = self.count, self.bytes
        lowest = f"""
            SELECT id, length(encoded) FROM entries
            WHERE id >= (SELECT max(id) >> {_SERIAL_BITS} << {_SERIAL_BITS} FROM entries) ORDER BY id
        """
        while (excess := self.bytes - limit) > 0:
            sizes = {}
            with self._database.transaction() as sql:
                for id_, length in sql.execute(lowest):
                    sizes[id_] = length
                    if (excess := excess - length) <= 0:
                        break
            self._delete(sizes)
        return count - self.count, size - self.bytes

    def _delete(self, sizes: dict[int, int]) -> None:
        """`sizes` are those of rows that follow one another in the table."""
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM entries WHERE id BETWEEN ? AND ?", [min(sizes), max(sizes)])
        self.count -= len(sizes)
        self.bytes -= sum(sizes.values())
