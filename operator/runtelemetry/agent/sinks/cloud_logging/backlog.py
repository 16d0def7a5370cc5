"""The entries that wait to be sent.

They are saved in one transaction with the position of the file that they came from. So each line becomes an
entry once, and a replay repeats its timestamp and insert id, which is how Cloud Logging knows a duplicate.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing

from runtelemetry.agent.pipeline.state import State
from runtelemetry.agent.sinks.cloud_logging.entries import Entry

# An id is a priority above a serial number, so the table's own order is: most severe first, then oldest.
_SERIAL_BITS = 48
_LOWEST_PRIORITY = f"WHERE id >= (SELECT max(id) >> {_SERIAL_BITS} << {_SERIAL_BITS} FROM backlog)"

Rows = list[tuple[int, Entry]]  # Each entry comes with its id.


class Backlog:
    def __init__(self, state: State) -> None:
        self._state = state
        totals = f"SELECT count(*), total(length(encoded)), max(id & {2**_SERIAL_BITS - 1}) FROM backlog"
        with state.lock:
            ((count, size, serial),) = state.query(totals).fetchall()
        self.count: int = count
        self.bytes = int(size)
        self._serial: int = serial or 0

    def add(self, entries: list[Entry]) -> Callable[[sqlite3.Connection], object]:
        """Returns what writes them, for the runner to call in its commit."""
        rows = [
            ((-entry.priority << _SERIAL_BITS) + serial, *entry[1:])
            for serial, entry in enumerate(entries, self._serial + 1)
        ]
        self._serial += len(entries)
        self.count += len(entries)
        self.bytes += sum(len(entry.encoded) for entry in entries)
        return lambda sql: sql.executemany("INSERT INTO backlog VALUES (?, ?, ?, ?)", rows)

    def first(self, admit: Callable[[int], bool], least_urgent: bool = False) -> Rows:
        """The oldest of the most urgent entries, for as long as `admit` accepts their sizes."""
        rows, statement = [], f"SELECT * FROM backlog {_LOWEST_PRIORITY * least_urgent} ORDER BY id"
        with self._state.lock, closing(self._state.query(statement)) as found:
            for id_, step, size, encoded in found:
                if not admit(len(encoded)):
                    break
                rows.append((id_, Entry(-(id_ >> _SERIAL_BITS), step, size, encoded)))
        return rows

    def remove(self, rows: Rows) -> None:
        """These follow one another in the table. What the ledger has booked meanwhile is saved with this."""
        self._state.save(
            lambda sql: sql.execute("DELETE FROM backlog WHERE id BETWEEN ? AND ?", [rows[0][0], rows[-1][0]])
        )
        self.count -= len(rows)
        self.bytes -= sum(len(entry.encoded) for _, entry in rows)
