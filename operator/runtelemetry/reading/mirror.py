"""One run as a local folder for TensorBoard: hard links into the cache, laid out as `rank-N/FOLDER`."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from posixpath import basename, dirname
from typing import NamedTuple

from runtelemetry.agent.discovery.files import PROFILE_PATH
from runtelemetry.reading.cache import Advance, CachedRun
from runtelemetry.reading.files import RunFiles, StreamName, in_parallel
from runtelemetry.reading.projector import CONFIG_NAME, MOST_CONFIG_BYTES, Projector
from runtelemetry.stores import Stored
from runtelemetry.stores.layout import digest, not_events

_PYTORCH_TRACES = (".pt.trace.json", ".pt.trace.json.gz")
_MOST_NAME_BYTES = 255
# TensorBoard reads a folder's event files in the order of their names, and a name only once.
_EVENT_FILE_NUMBERS = count()


class Selection(NamedTuple):
    """Which artifacts to fetch. Event files always are."""

    most_file_bytes: int
    all_files: bool = False  # It means every artifact, of any kind and size.


@dataclass
class Plan:
    """What one listing calls for."""

    listing: list[Stored]
    files: RunFiles
    streams: dict[StreamName, list[Stored]]
    projectors: dict[str, Projector] = field(default_factory=dict)  # The keys are those of their configs.
    artifacts: list[Stored] = field(default_factory=list)
    too_large: list[Stored] = field(default_factory=list)
    unread: list[Stored] = field(default_factory=list)  # TensorBoard has no use for these.
    missing_bytes: int = 0

    @property
    def wanted(self) -> list[Stored]:
        return [*(stored for stream in self.streams.values() for stored in stream), *self.artifacts]


class Mirror:
    def __init__(
        self, cached: CachedRun, run_id: str, top: Path, selection: Selection, warn: Callable[[str], None]
    ) -> None:
        self.cached, self._run_id, self._top = cached, run_id, top
        self._selection, self._warn = selection, warn
        self._listing: list[Stored] | None = None
        self._streams: dict[StreamName, list[tuple[Path, int]]] = {}  # These are links and their inodes.
        self._folders: set[Path] = set()

    def plan(self) -> Plan | None:
        """It is None if nothing has changed since the last plan that was carried out."""
        listing = list(self.cached.store.list())
        if listing == self._listing:
            return None
        files = RunFiles(self.cached.store, self._run_id, listing)
        plan = Plan(listing, files, files.streams())
        for stored in files.objects:
            if basename(stored.key) == CONFIG_NAME and stored.size <= MOST_CONFIG_BYTES:
                self._read_projector(stored, plan)
        taken = {stored.key for stored in plan.wanted} | plan.projectors.keys()
        embeddings = set().union(*(projector.keys() for projector in plan.projectors.values()))
        for stored in (each for each in files.objects if each.key not in taken):
            key = stored.key
            is_read = key in embeddings or PROFILE_PATH.fullmatch(key) or key.endswith(_PYTORCH_TRACES)
            if self._selection.all_files or (is_read and stored.size <= self._selection.most_file_bytes):
                plan.artifacts.append(stored)
            else:
                (plan.too_large if is_read else plan.unread).append(stored)
        plan.missing_bytes = sum(map(self.cached.missing_bytes, plan.wanted))
        return plan

    def carry_out(self, plan: Plan, advance: Advance) -> None:
        """All is fetched before anything is linked: early steps that came late would look like a resume."""
        with self.cached.updating():
            in_parallel(lambda stored: self.cached.update(stored, advance), plan.wanted)
            present = {stored.key for stored in plan.artifacts if self._link_artifact(plan.files, stored.key)}
            for key, projector in plan.projectors.items():
                draft = self._folder(plan.files.place(dirname(key))) / f".{CONFIG_NAME}"
                draft.write_bytes(projector.config_for(present))
                draft.replace(draft.with_name(CONFIG_NAME))
            for name in self._streams.keys() | plan.streams.keys():
                self._link_stream(name, [self.cached.path(each.key) for each in plan.streams.get(name, ())])
        self._listing = plan.listing

    def remove(self) -> None:
        """The top stays, since a run with a longer label may lie below it."""
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _read_projector(self, stored: Stored, plan: Plan) -> None:
        with self.cached.updating():
            self.cached.update(stored, lambda _: None)
        try:
            plan.projectors[stored.key] = Projector(
                dirname(stored.key), self.cached.path(stored.key).read_bytes()
            )
        except ValueError as error:
            self._warn(f"{self.cached.store.url(stored.key)} is left out, as it cannot be read: {error}")

    def _link_artifact(self, files: RunFiles, key: str) -> bool:
        source = self.cached.path(key)
        try:
            link = self._folder(files.place(dirname(key))) / safe_name(basename(key))
            if not (link.exists() and link.samefile(source)):
                link.unlink(missing_ok=True)
                link.hardlink_to(source)
        except OSError as error:  # A bucket may hold a file and a folder of one name, and a disk cannot.
            self._warn(f"{files.store.url(key)} is left out: {error.strerror}")
            return False
        return True

    def _link_stream(self, name: StreamName, sources: list[Path]) -> None:
        """If anything but its end has changed, a stream gets new names, so that it is read again."""
        links = self._streams.setdefault(name, [])
        if [inode for _, inode in links] != [source.stat().st_ino for source in sources[: len(links)]]:
            while links:
                links.pop()[0].unlink()
        for source in sources[len(links) :]:
            link = self._folder(name) / f"events.out.tfevents.{next(_EVENT_FILE_NUMBERS):010d}"
            link.hardlink_to(source)
            links.append((link, link.stat().st_ino))

    def _folder(self, name: StreamName) -> Path:
        of_rank = self._top / safe_name(f"rank-{name.rank}")
        self._folders.add(of_rank)
        folder = below(of_rank, name.folder)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def below(top: Path, key: str) -> Path:
    """A path that stays below `top`, whatever `key` holds."""
    return top.joinpath(*(safe_name(part) for part in key.split("/") if part))


def safe_name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name or len(os.fsencode(name)) > _MOST_NAME_BYTES:
        return digest(name)
    return not_events(name)
