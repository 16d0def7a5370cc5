"""What lies in a run's folder: its event streams, and its pods' records and console archives.

It takes one listing. Any `storage.path` is understood, and so is a plain folder of event files.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from posixpath import dirname, join
from typing import NamedTuple, TypeVar

import msgspec

from runtelemetry.agent.discovery.files import kind_of
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.workload import RUN_ID
from runtelemetry.errors import MissingError
from runtelemetry.runs.lives import rank_order
from runtelemetry.stores import Store, Stored
from runtelemetry.stores.layout import OURS

THREADS = 8
_RECORD_THREADS = 64  # Records are small, so reading them is all waiting.
# The groups are the pod's own folder, the `storage.path` above it, and a console archive's container.
_POD_FILE = re.compile(
    rf"((?:(.*)/)?{OURS}/(?!index/)[^/]+)/(?:record(?:~[0-9]+)?\.json|console/([^/]+)/[0-9]+\.log)", re.DOTALL
)
_NUMBERED_RANK = re.compile(r"(?:^|/)rank-0*([0-9]+)(?:/|$)")
_ANY_RANK = re.compile(r"(?:^|/)rank-([^/]+)(?:/|$)")

Warn = Callable[[str], None]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class StreamName(NamedTuple):
    rank: str
    folder: str  # It is the run folder below the trainer's watched path, and is empty at the top.


@dataclass
class Pod:
    own_folder: str
    folder: str  # It is the pod's `storage.path`, which its replacements usually share.
    record_key: str = ""
    consoles: dict[str, list[Stored]] = field(default_factory=dict)  # The keys are containers.
    record: DeliveryRecord | None = None  # It is None until it is read, and if it is missing or unreadable.

    @property
    def rank(self) -> str:
        if numbered := _NUMBERED_RANK.search(self.folder):
            return numbered[1]
        return str(self.record.identity.rank) if self.record else _rank_in(self.folder).rank

    @property
    def started_at(self) -> float:
        """A pod that has no record yet is taken for the newest."""
        return self.record.started_at if self.record else math.inf


class RunFiles:
    def __init__(self, store: Store, run_id: str = "", listing: Iterable[Stored] | None = None) -> None:
        """A folder that is named by an id other than `run_id` belongs to another run, and is left out."""
        self.store = store
        self.objects: list[Stored] = []  # These are the trainer's events and artifacts.
        self._pods: dict[str, Pod] = {}
        for stored in sorted(store.list() if listing is None else listing, key=lambda each: each.key):
            folders = stored.key.split("/")[:-1]
            if any(name != run_id and RUN_ID.fullmatch(name) for name in folders):
                continue
            if OURS not in folders:
                self.objects.append(stored)
            elif found := _POD_FILE.fullmatch(stored.key):
                pod = self._pods.setdefault(found[1], Pod(found[1], found[2] or ""))
                if found[3]:
                    pod.consoles.setdefault(found[3], []).append(stored)
                else:
                    pod.record_key = stored.key
        # Most paths name the rank, and then no record is needed.
        self._read_records(pod for pod in self._pods.values() if not _NUMBERED_RANK.search(pod.folder))
        self._ranks = {pod.folder: pod.rank for pod in reversed(self._pods.values())}

    def ranks(self) -> list[str]:
        """The ranks that have a pod, in order."""
        return sorted({pod.rank for pod in self._pods.values()}, key=rank_order)

    def pods(self, rank: str) -> list[Pod]:
        """One rank's pods with their records, in the order of their start."""
        pods = [pod for pod in self._pods.values() if pod.rank == rank]
        self._read_records(pods)
        return sorted(pods, key=lambda pod: pod.started_at)

    def streams(self) -> dict[StreamName, list[Stored]]:
        """The event files of each rank and run folder, in the order in which they are to be read."""
        parts: dict[StreamName, dict[str, list[Stored]]] = defaultdict(lambda: defaultdict(list))
        for stored in self.objects:
            if kind_of(stored.key) == "events":
                parts[self.place(dirname(stored.key))][dirname(stored.key)].append(stored)
        streams = {}
        for name in sorted(parts, key=lambda name: (rank_order(name.rank), name.folder)):
            folders = list(parts[name])
            if len(folders) > 1:  # With {attempt} or {pod} in the path, each pod has a part of the stream.
                by_start = (join(pod.folder, name.folder).rstrip("/") for pod in self.pods(name.rank))
                folders = [each for each in dict.fromkeys([*by_start, *folders]) if each in parts[name]]
            streams[name] = [stored for folder in folders for stored in parts[name][folder]]
        return streams

    def ranks_with_missing_events(self) -> list[str]:
        """Those whose records say that they sent events, though none are there."""
        present = {name.rank for name in self.streams()}
        bare = [pod for pod in self._pods.values() if self._ranks[pod.folder] not in present]
        self._read_records(bare)
        sinks = ((pod.rank, pod.record.sinks.get("events")) for pod in bare if pod.record)
        return sorted({rank for rank, sink in sinks if sink and sink.sent_bytes}, key=rank_order)

    def place(self, folder: str) -> StreamName:
        """Whose a folder of the store is, and what the trainer called it."""
        above = folder
        while above and above not in self._ranks:
            above = above.rpartition("/")[0]
        if above in self._ranks:
            return StreamName(self._ranks[above], folder.removeprefix(above).lstrip("/"))
        return _rank_in(folder)

    def _read_records(self, pods: Iterable[Pod]) -> None:
        unread = [pod for pod in pods if pod.record_key and not pod.record]
        in_parallel(self._read_record, unread, _RECORD_THREADS)

    def _read_record(self, pod: Pod) -> None:
        pod.record = read_record(self.store, pod.record_key)
        pod.record_key = pod.record_key if pod.record else ""


def read_record(store: Store, key: str) -> DeliveryRecord | None:
    try:
        return msgspec.json.decode(store.get(key), type=DeliveryRecord)
    except (MissingError, msgspec.DecodeError):
        return None


def in_parallel(
    function: Callable[[_Item], _Result], items: list[_Item], threads: int = THREADS
) -> list[_Result]:
    """After an error or an interrupt, what has not begun is not done."""
    if len(items) < 2:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def _rank_in(folder: str) -> StreamName:
    found = _NUMBERED_RANK.search(folder) or _ANY_RANK.search(folder)
    return StreamName(found[1], folder[found.end() :]) if found else StreamName("0", folder)
