"""Moves lines from the files into the backlog, as entries."""

import hashlib
import os
import posixpath
import sqlite3
import time
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from runtelemetry.agent.context import Context
from runtelemetry.agent.filters.interval import Series, Thinner
from runtelemetry.agent.omissions import printable
from runtelemetry.agent.sinks.cloud_logging import backlog, checkpoints, cursors, entries, lines
from runtelemetry.agent.sinks.cloud_logging.entries import Entry
from runtelemetry.agent.sinks.cloud_logging.reading import Page, read_page
from runtelemetry.agent.sinks.database import Database
from runtelemetry.agent.sources.files import WatchedFile, watched_file
from runtelemetry.contract.settings import Interval
from runtelemetry.templates import identity_fields, render

SCHEMA = (
    backlog.SCHEMA + cursors.SCHEMA + "CREATE TABLE IF NOT EXISTS thinning (id PRIMARY KEY, series BLOB);"
)
CHECKPOINT_LOG = "goodput_{run_name}"  # where MaxText has the goodput library look

_SENT_AS_TEXT = "Some lines are not JSON objects that Cloud Logging can hold, so they are sent as text."
_TRUNCATED = "A log was truncated or replaced, so lines written just before that may be missing."
_TOO_OLD = "Cloud Logging does not store entries older than 30 days, so older lines get the present time."


class Intake:
    def __init__(self, context: Context, database: Database, queue: backlog.Backlog) -> None:
        assert context.settings.cloud_logging
        self._context, self._database, self._queue = context, database, queue
        self._target = context.settings.cloud_logging
        self._fields = identity_fields(context.settings.identity)
        self._told_of_text = False
        self._handovers: set[tuple[str, int]] = set()
        with database.transaction() as sql:
            row = sql.execute("SELECT series FROM thinning").fetchone()
        self._series = msgspec.msgpack.decode(row[0], type=dict[str, Series[Entry]]) if row else {}

    def pages(self) -> Iterator[bool]:
        """Take in all that is new, pausing after each page. The caller may stop at any pause."""
        feed, draining = self._context.feed, self._context.stop.draining
        for file in checkpoints.files(self._context):
            origin = self._origin(render(CHECKPOINT_LOG, self._fields), container=file.folder)
            if opened := feed.open(file):
                with opened:
                    yield from (True for _ in self._read(file, opened, origin, draining))
        # Oldest first, so that a rotated file has claimed its cursor before its successor looks for one.
        for file in sorted(feed.changed(), key=lambda each: (each.modified_ns, each.name.endswith(".jsonl"))):
            if opened := feed.open(file):
                with opened:
                    yield from self._read_watched(file, opened, draining)
        if draining:
            thinner = self._thinner()
            if last_points := thinner.release():
                self._queue.add(last_points, lambda sql: self._save_thinning(sql, thinner))
                self._series = thinner.series
                yield True

    def _read_watched(self, file: WatchedFile, stream: BinaryIO, final: bool) -> Iterator[bool]:
        feed = self._context.feed
        if os.fstat(stream.fileno()).st_ino != file.inode and not final:
            return  # rotated since the scan: the next one shows both files
        origin = self._origin(posixpath.basename(cursors.live_name(file.name)).removesuffix(".jsonl"))
        offset = 0
        for offset in self._read(file, stream, origin, final):
            feed.advance(file, offset)
            yield True
        if offset >= min(file.size, os.fstat(stream.fileno()).st_size):
            feed.done(file)

    def _read(self, scanned: WatchedFile, stream: BinaryIO, origin: bytes, final: bool) -> Iterator[int]:
        """Yields each offset up to which the file is safe in the backlog."""
        while True:
            # Found again for each page, since the file may be truncated during a pause.
            file = watched_file(scanned.root, scanned.relative, os.fstat(stream.fileno()))
            with self._database.transaction() as sql:
                place = cursors.find(sql, file, stream)
            place = self._after_other_pods(file, place)
            page = read_page(stream, place.cursor.offset, place.cursor.overlong, final)
            anchor = cursors.anchor_at(stream, page.end)
            cursor = place.cursor._replace(
                offset=page.end, anchor=anchor, overlong=page.overlong, seen=file.size
            )
            if cursor != place.inherited:
                self._take(file, origin, page, cursor, place)
            yield page.end
            if page.end == place.cursor.offset or page.end >= scanned.size:
                return

    def _after_other_pods(self, file: WatchedFile, place: cursors.Place) -> cursors.Place:
        """On a shared volume, skip what an earlier pod sent. Only once, since the file may be replaced."""
        offset = self._context.feed.inherited(file)
        is_news = offset and (file.name, offset) not in self._handovers
        if is_news:
            self._handovers.add((file.name, offset))
        if is_news and place.cursor.offset < offset <= file.size and not place.overtaken:
            return place._replace(cursor=place.cursor._replace(offset=offset, overlong=False))
        return place

    def _take(
        self, file: WatchedFile, origin: bytes, page: Page, cursor: cursors.Cursor, place: cursors.Place
    ) -> None:
        tally, thinner = self._context.tally, self._thinner()

        def save(sql: sqlite3.Connection) -> None:
            cursors.save(sql, cursor, place)
            self._save_thinning(sql, thinner)

        self._queue.add(list(self._entries(file, origin, page, thinner)), save)
        self._series = thinner.series
        tally.progressed()
        if thinned := thinner.take_thinned():
            tally.skipped("interval", count=thinned)
        if page.passed_over:
            tally.dropped("too-large", size=page.passed_over, count=0)
        if old := place.overtaken:
            tally.note(_TRUNCATED)
            if old.seen > old.offset:
                tally.dropped("truncated", file.name, old.seen - old.offset)

    def _entries(
        self, file: WatchedFile, origin: bytes, page: Page, thinner: Thinner[Entry]
    ) -> Iterator[Entry]:
        now, source = time.time(), self._source_id(file)
        written_at = min(file.modified_ns / 1e9, now)
        if not lines.is_storable(written_at, now):
            self._context.tally.note(_TOO_OLD)
            written_at = now
        thins = self._target.interval != Interval()
        for offset, line in page.lines:
            if not (text := lines.text_of(line)):
                continue
            fields = lines.fields_of(text)
            if fields and lines.is_checkpoint(fields):
                fields.setdefault("job_name", self._context.settings.identity.run_name)
            moment = (fields and lines.time_of(fields, now)) or written_at
            # The offset also puts entries with one timestamp in the order of the file.
            insert_id = f"{source}{offset:012x}{zlib.crc32(line):08x}"
            entry, form = entries.make_entry(origin, insert_id, moment, text, fields)
            if form != "json":
                self._account_for(form, f"{printable(file.name)} at byte {offset}", len(line))
            if thins and fields and (metrics := lines.metrics_of(fields)):
                series = source + _digest(metrics.series)
                yield from thinner.offer(series, metrics.step, moment, metrics.finite, entry)
            else:
                yield entry

    def _account_for(self, form: entries.Form, where: str, size: int) -> None:
        if form == "cut":
            self._context.tally.dropped("too-large", where, max(0, size - entries.MAX_TEXT_BYTES))
        elif not self._told_of_text:
            self._told_of_text = True
            self._context.tally.note(f"{_SENT_AS_TEXT} The first is in {where}.")

    def _origin(self, default_log: str, container: str = "") -> bytes:
        log = render(self._target.log_name, self._fields) or default_log
        return entries.make_origin(self._context.settings, log, container)

    def _source_id(self, file: WatchedFile) -> str:
        """The same for a pod's replacement, so that what it reads again is known for a duplicate."""
        settings = self._context.settings
        identity = settings.identity
        rank = "" if file.root.path in settings.shared_paths else identity.rank
        return _digest(ascii([identity.namespace, identity.run_name, rank, cursors.live_name(file.name)]))

    def _thinner(self) -> Thinner[Entry]:
        return Thinner(self._target.interval, dict(self._series))

    def _save_thinning(self, sql: sqlite3.Connection, thinner: Thinner[Entry]) -> None:
        if thinner.series:
            sql.execute("REPLACE INTO thinning VALUES (0, ?)", [msgspec.msgpack.encode(thinner.series)])


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()
