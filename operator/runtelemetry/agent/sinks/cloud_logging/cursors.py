"""How far each log has been read. A cursor follows its content through renames, copies and rewrites."""

import os
import sqlite3
import zlib
from typing import BinaryIO, NamedTuple

from runtelemetry.agent.sources.files import WatchedFile

SCHEMA = """
    CREATE TABLE IF NOT EXISTS cursors (name, inode, offset, anchor, overlong, seen, UNIQUE (name, inode));
    CREATE INDEX IF NOT EXISTS cursors_by_inode ON cursors (inode);
"""
_ANCHOR_BYTES = 1024
_MOST_CANDIDATES = 8


class Cursor(NamedTuple):
    name: bytes
    inode: str  # text, since it may not fit SQLite's signed integers
    offset: int = 0
    anchor: int = 0  # a checksum of the bytes just before `offset`
    overlong: bool = False  # `offset` lies in a line whose start has been sent
    seen: int = 0  # the file's size


class Place(NamedTuple):
    """Where to go on reading a file."""

    cursor: Cursor
    inherited: Cursor | None = None  # the saved cursor whose content this file holds
    overtaken: Cursor | None = None  # the cursor of what had this name, if that content is nowhere now


def live_name(name: str) -> str:
    """The name that a log had before it was rotated: train.jsonl for train.jsonl.1."""
    return name.rpartition(".jsonl")[0] + ".jsonl"


def anchor_at(stream: BinaryIO, offset: int) -> int:
    start = max(0, offset - _ANCHOR_BYTES)
    return zlib.crc32(os.pread(stream.fileno(), offset - start, start))


def find(sql: sqlite3.Connection, file: WatchedFile, stream: BinaryIO) -> Place:
    """Try the file's own inode first, then those which had its name, or the name it was rotated from."""
    fresh = Cursor(os.fsencode(file.name), str(file.inode))
    rows = sql.execute(
        "SELECT * FROM cursors WHERE inode = ? OR name IN (?, ?) ORDER BY inode = ? DESC, rowid DESC LIMIT ?",
        [fresh.inode, fresh.name, os.fsencode(live_name(file.name)), fresh.inode, _MOST_CANDIDATES],
    )
    candidates = [Cursor(*row) for row in rows]
    for saved in candidates:
        if 0 < saved.offset <= file.size and anchor_at(stream, saved.offset) == saved.anchor:
            return Place(saved._replace(name=fresh.name, inode=fresh.inode), inherited=saved)
    former = (saved for saved in candidates if saved.offset and saved.name == fresh.name)
    return Place(fresh, overtaken=next(former, None) if file.name == live_name(file.name) else None)


def save(sql: sqlite3.Connection, cursor: Cursor, place: Place) -> None:
    if former := place.inherited or place.overtaken:
        if former.inode == cursor.inode or former.name == cursor.name:
            sql.execute("DELETE FROM cursors WHERE name = ? AND inode = ?", former[:2])
        else:  # a copy: the original goes on, but what it had not read is now safe here
            sql.execute("UPDATE cursors SET seen = offset WHERE name = ? AND inode = ?", former[:2])
    sql.execute("REPLACE INTO cursors VALUES (?, ?, ?, ?, ?, ?)", cursor)
