"""Finds the runs below a URL. It goes folder by folder, so it never lists what a trainer wrote."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from posixpath import commonpath, join
from typing import NamedTuple

from runtelemetry.api.status import Summary
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.workload import RUN_ID
from runtelemetry.controller.runs.pods import Place
from runtelemetry.errors import LookupFailedError
from runtelemetry.reading import records
from runtelemetry.reading.files import in_parallel, read_record
from runtelemetry.runs import index, training
from runtelemetry.runs.index import Entry
from runtelemetry.runs.tags import for_summary, loss_rank
from runtelemetry.stores import open_store
from runtelemetry.stores.layout import INDEX, OURS, RECORD_NAME, STAGING_FOLDERS

MOST_FOLDERS = 200_000
_MOST_DEPTH = 8
_THREADS = 64
_RANK_FOLDER = re.compile("rank-.+")


class _Visit(NamedTuple):
    """What one folder turned out to hold."""

    runs: list[Summary]
    below: list[str]  # Folders that may hold more.
    unindexed: list[str]  # The own folders of pods that no index names, as under release 0.1.0.


class Bucket:
    def __init__(
        self,
        url: str,
        endpoint: str,
        *,
        every_record: bool = False,
        reads_events: bool = True,
        dead: Collection[str] = (),
    ) -> None:
        """`dead` has the UIDs of pods that are known to have ended, whatever their records say."""
        self._dead = dead
        self._url, self._endpoint, self._every_record = url.rstrip("/"), endpoint, every_record
        self._store, self._reads_events = open_store(url, endpoint), reads_events

    def runs(
        self, skip: Collection[str] = (), wanted: Callable[[str], bool] = lambda _: True
    ) -> list[Summary]:
        """`skip` has the URLs of known runs. Only the top folders that are `wanted` are entered."""
        runs: list[Summary] = []
        unindexed: list[str] = []
        level, count = [""], 0
        for depth in range(_MOST_DEPTH):
            if (count := count + len(level)) > MOST_FOLDERS:
                raise LookupFailedError(
                    f"{self._url} has over {MOST_FOLDERS:,} folders; name one nearer to your runs"
                )
            visits = in_parallel(self._visit, level, _THREADS)
            runs += (run for visit in visits for run in visit.runs)
            unindexed += (folder for visit in visits for folder in visit.unindexed)
            below = (
                folder for visit in visits for folder in visit.below if depth or wanted(folder.rstrip("/"))
            )
            level = [folder for folder in below if self._url_of(folder) not in skip]
        return [*runs, *self._unindexed_runs(unindexed, skip)]

    def _visit(self, folder: str) -> _Visit:
        is_run = bool(RUN_ID.fullmatch(self._url_of(folder).rpartition("/")[2]))
        entries = self._entries(folder) if is_run else []
        names = [] if entries else list(self._store.folders(folder))
        if OURS in names and not is_run:
            entries = self._entries(folder)
        if entries:
            # Other runs may lie beside this one's pods, such as the later submissions of its name.
            taken = {entry.own_folder.partition("/")[0] for entry in entries}
            others = (name for name in names if name not in taken and not _RANK_FOLDER.fullmatch(name))
            below = [
                name for name in others if name != OURS and (OURS not in taken or RUN_ID.fullmatch(name))
            ]
            return _Visit(self._indexed_runs(folder, entries), [f"{folder}{name}/" for name in below], [])
        ours = self._store.folders(f"{folder}{OURS}/") if OURS in names else ()
        pods = [f"{folder}{OURS}/{name}" for name in ours if name not in STAGING_FOLDERS]
        below = [name for name in names if name != OURS and (not pods or RUN_ID.fullmatch(name))]
        return _Visit([], [f"{folder}{name}/" for name in below], pods)

    def _entries(self, folder: str) -> list[Entry]:
        """One for each pod. Its latest end tells most."""
        found = (
            index.entry_at(each.key.removeprefix(folder + INDEX)) for each in self._store.list(folder + INDEX)
        )
        ordered = sorted(
            filter(None, found), key=lambda each: (each.ended_at or 0, index.WHOLE not in each.flags)
        )
        return list({entry.own_folder: entry for entry in ordered}.values())

    def _indexed_runs(self, folder: str, entries: list[Entry]) -> list[Summary]:
        by_run = defaultdict(list)
        for entry in entries:
            by_run[entry.run].append(entry)
        return list(filter(None, (self._indexed_run(folder, group) for group in by_run.values())))

    def _indexed_run(self, folder: str, entries: list[Entry]) -> Summary | None:
        ended = {folder + each.own_folder for each in entries if each.ended_at}
        found: dict[str, DeliveryRecord] = {}

        def summary_with(chosen: list[Entry]) -> Summary | None:
            read = self._read([folder + each.own_folder for each in chosen], ended)
            found.update((own.removeprefix(folder), record) for own, record in read.items())
            unread = [each for each in entries if each.own_folder not in found]
            place = self._place(folder, found.values())
            return records.summary_of(place, found, unread, time.time(), self._dead) if found else None

        run = summary_with(entries if self._every_record else records.worth_reading(entries))
        # A suspect gave no error, so nothing in the index marked its record as worth reading.
        rank = run.failure.rank if run and run.failure and run.failure.suspect else None
        suspects = [each for each in entries if each.rank == rank and each.own_folder not in found]
        return summary_with(suspects) if suspects else run

    def _unindexed_runs(self, own_folders: list[str], skip: Collection[str]) -> list[Summary]:
        by_run: defaultdict[tuple[str, ...], dict[str, DeliveryRecord]] = defaultdict(dict)
        for own, record in self._read(own_folders, own_folders).items():
            identity = record.identity
            by_run[identity.namespace, identity.run_name, identity.run_id][own] = record

        def summary(found: dict[str, DeliveryRecord]) -> Summary | None:
            folder = commonpath([own.rpartition(f"{OURS}/")[0] for own in found])
            above, _, leaf = folder.rpartition("/")
            folder = join(above if _RANK_FOLDER.fullmatch(leaf) else folder, "")
            if self._url_of(folder) in skip:
                return None
            below = {own.removeprefix(folder): record for own, record in found.items()}
            run = records.summary_of(self._place(folder, found.values()), below, (), time.time(), self._dead)
            return with_latest_values(run) if self._reads_events and not run.metrics else run

        return list(filter(None, in_parallel(summary, list(by_run.values()))))

    def _read(self, own_folders: list[str], ended: Collection[str]) -> dict[str, DeliveryRecord]:
        def read(own: str) -> DeliveryRecord | None:
            record = read_record(self._store, f"{own}/{RECORD_NAME}")
            if record is None or (own in ended and not record.final):  # Here nothing may be overwritten.
                later = [each.key for each in self._store.list(f"{own}/record~")]
                record = read_record(self._store, later[-1]) if later else record
            return record

        found = in_parallel(read, own_folders, _THREADS)
        return {own: record for own, record in zip(own_folders, found, strict=True) if record}

    def _place(self, folder: str, found: Iterable[DeliveryRecord]) -> Place:
        url = self._url_of(folder)
        return Place(url, self._endpoint, url if any("console" in each.sinks for each in found) else "")

    def _url_of(self, folder: str) -> str:
        return f"{self._url}/{folder}".rstrip("/")


def with_latest_values(run: Summary) -> Summary:
    """For a folder whose records hold none, as those of release 0.1.0 do not. It reads the event files."""
    from runtelemetry.reading.scalars import latest_values  # Only this needs NumPy.

    run.step, values = latest_values(open_store(run.location, run.endpoint))
    run.loss_tag = max(filter(loss_rank, values), key=loss_rank, default="")
    run.metrics = for_summary(values, run.loss_tag)
    run.columns = training.columns(run)
    return run
