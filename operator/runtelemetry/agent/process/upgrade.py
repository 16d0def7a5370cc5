"""Reads the state folder that release 0.1.0 left behind, so that `run` and `sync` go on where it stopped.

Its positions become inherited ones, which the runner reads up to without sending. What the bucket knows
needs no help, since bookmarks and objects' metadata are read as they are.
"""

import os
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.discovery.files import Root, WatchedFile, family_of, kind_of
from runtelemetry.agent.discovery.scan import roots
from runtelemetry.agent.pipeline import ledger
from runtelemetry.agent.pipeline.entry import Entry
from runtelemetry.agent.pipeline.position import Position, position_at
from runtelemetry.agent.pipeline.state import State
from runtelemetry.agent.process.reporting import STARTED_AT
from runtelemetry.agent.sinks import console
from runtelemetry.agent.sinks.artifacts.naming import Names, digest
from runtelemetry.agent.sinks.artifacts.uploader import Upload
from runtelemetry.agent.sinks.bucket import bookmark, write_only
from runtelemetry.agent.sinks.bucket.sink import MAY_READ
from runtelemetry.agent.sinks.cloud_logging import LOST_CHECKPOINTS
from runtelemetry.agent.sinks.events import OLD_BOOKMARKS_HOLD, run_keys
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import SinkRecord
from runtelemetry.contract.settings import Settings
from runtelemetry.stores import layout

T = TypeVar("T")

_FOLDERS = ("events", "artifacts", "console", "vertex", "cloudLogging", "claims")
_FOUND_AGAIN = (Reason.DAMAGED, Reason.OVERSIZED)  # Reading up to a position counts these anew.
_LOG_ANCHOR_BYTES = 1024


def take_over_old_state(settings: Settings, state: State) -> None:
    _totals(state)
    _events(settings, state)
    _artifacts(settings, state)
    _console(state)
    _vertex(state)
    _cloud_logging(settings, state)
    state.save()
    (state.folder / "tallies.json").unlink()
    for name in _FOLDERS:
        shutil.rmtree(state.folder / name, ignore_errors=True)


def _load(state: State, name: str, shape: type[T]) -> T | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((state.folder / f"{name}.json").read_bytes(), type=shape)
    return None


def _carry(state: State, name: str, table: str, shape: type[Any] = object) -> None:
    if (value := _load(state, name, shape)) is not None:
        state.table(table, shape).put("", value)


def _totals(state: State) -> None:
    saved = _load(state, "tallies", dict[str, Any]) or {}
    state.table(STARTED_AT, float).put("", saved.get("started_at", 0.0))
    for name, sink in msgspec.convert(saved.get("sinks", {}), dict[str, SinkRecord]).items():
        dropped = tuple(each for each in sink.dropped if each.reason not in _FOUND_AGAIN)
        totals = replace(sink, dropped=dropped, skipped=(), written_bytes=sum(each.bytes for each in dropped))
        state.table(ledger.TABLE, SinkRecord).put(name, totals)


def _events(settings: Settings, state: State) -> None:
    _carry(state, "events/may-read", MAY_READ)
    inherited = state.table("events/inherited", Position)
    thinnings = (
        _load(state, f"events/{path.stem}", dict[str, Any]) for path in state.folder.glob("events/thinning-*")
    )
    latest = [list(memories.values())[-1] for memories in thinnings if memories]
    holding = any(series[4] for memory in latest for series in memory.values())
    state.table(OLD_BOOKMARKS_HOLD, bool).put("", holding)
    for path in state.folder.glob("events/blind-*.json") if settings.storage else ():
        assert settings.storage
        journal = _load(state, f"events/{path.stem}", dict[str, Any]) or {}
        positions = bookmark.unpack(msgspec.convert(journal.get("cursors", ""), bytes))
        for (name, _), position in positions.items():
            inherited.put(name, replace(position, holding=holding))
        if positions:  # A write whose outcome was never heard is made again under its own number.
            folder = family_of(next(iter(positions))[0], "events")
            key = layout.digest(
                run_keys(layout.pod_folder(settings.storage, settings.identity), folder).prefix
            )
            if unconfirmed := journal["unconfirmed"]:
                path.with_suffix(".outbox").replace(write_only.outbox_path(state.folder, key))
            new = write_only.Journal(number=journal["number"], unconfirmed=unconfirmed)
            state.table(write_only.JOURNALS, write_only.Journal).put(key, new)


def _artifacts(settings: Settings, state: State) -> None:
    """The old index is keyed by hashes, so the files that exist are looked up in it."""
    if not settings.storage:
        return
    names, entries = Names(settings.storage, settings.identity), state.table("artifacts/files", Entry)
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(state.folder / "artifacts/ledger.db")) as old,
    ):
        for root in roots(settings):
            for relative in (str(path.relative_to(root.path)) for path in Path(root.path).rglob("*")):
                file = WatchedFile(root, relative, kind_of(relative))
                wanted = names.wanted(file)
                for (facts,) in old.execute(
                    "SELECT facts FROM sent WHERE id = ?", [digest(file.name, wanted)]
                ):
                    key, owner, version, size, tag, store_version, first_at, last_at, checksum, grew = (
                        msgspec.msgpack.decode(facts)
                    )
                    stamp = {"owner": owner, "version": version} | (
                        {} if checksum is None else {"checksum": str(checksum)}
                    )
                    upload = Upload(
                        key,
                        size,
                        tag,
                        store_version,
                        stamp,
                        os.fsencode(file.name),
                        wanted,
                        first_at,
                        last_at,
                        grew,
                    )
                    entries.put(
                        file.name, Entry(file.kind, stored_at=key, detail=msgspec.msgpack.encode(upload))
                    )


def _console(state: State) -> None:
    if spool_id := _load(state, "console/spool", str):
        state.table(console.SPOOL_ID, bytes).put("", spool_id.encode())
        for container, cursor in (_load(state, "console/cursors", dict[str, dict[str, Any]]) or {}).items():
            position = Position(cursor["offset"], spool_id.encode())
            state.table("console/files", Entry).put(
                container, Entry("console", 0, position.offset, position=position)
            )


def _vertex(state: State) -> None:
    # The tables are named here, since importing their owners would load Google's SDK.
    _carry(state, "vertex/provisioning", "vertex/provisioning")
    saved = _load(state, "vertex/cursors", dict[str, Any]) or {}
    state.table("vertex/instance", str).put("", saved.get("instance", ""))
    holding = any(series[4] for run in saved.get("thinned", {}).values() for series in run.values())
    for source, queue in (("watched", "vertex"), ("bucket", "vertex.bucket")):
        for name, position in msgspec.convert(saved.get(source, {}), dict[str, Position]).items():
            state.table(f"{queue}/inherited", Position).put(name, replace(position, holding=holding))
    for session, versions in saved.get("sent_profiles", {}).items():
        state.table("vertex/profiles", dict[str, str]).put(session, versions)


def _cloud_logging(settings: Settings, state: State) -> None:
    _carry(state, "cloudLogging/lost-checkpoints", LOST_CHECKPOINTS)
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(state.folder / "cloudLogging/backlog.db")) as old,
    ):
        memories = [
            msgspec.msgpack.decode(series) for (series,) in old.execute("SELECT series FROM thinning")
        ]
        holding = any(series[4] for memory in memories for series in memory.values())
        for name, offset, anchor in old.execute(
            "SELECT name, offset, anchor FROM cursors ORDER BY offset"
        ).fetchall():
            for queue, root in [*(("cloudLogging", each) for each in roots(settings)),
                                ("cloudLogging.checkpoints", Root(settings.console_dir))]:  # fmt: skip
                for found, position in _find_log(root, os.fsdecode(name), offset, anchor):
                    state.table(f"{queue}/inherited", Position).put(found, replace(position, holding=holding))
        rows = "SELECT id, step, 0, encoded FROM entries"
        state.save(lambda sql: sql.executemany("REPLACE INTO backlog VALUES (?, ?, ?, ?)", old.execute(rows)))


def _find_log(root: Root, name: str, offset: int, anchor: int) -> list[tuple[str, Position]]:
    """The files that hold what an old position had read. The log may have been rotated since."""
    live, found = Path(root.path, family_of(name, "log").removeprefix(root.prefix)), []
    for path in live.parent.glob("*") if name.startswith(root.prefix) else ():
        file, start = (
            WatchedFile(root, str(path.relative_to(root.path)), "log"),
            max(0, offset - _LOG_ANCHOR_BYTES),
        )
        if path.name.startswith(live.name):
            with suppress(OSError), file.open()[1] as content:
                if 0 < offset <= content.size and zlib.crc32(content.read(start, offset - start)) == anchor:
                    found.append((file.name, position_at(content, offset, text=True)))
    return found
