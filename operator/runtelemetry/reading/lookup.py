"""From what a user types to the runs that it means."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from runtelemetry.api.status import Summary
from runtelemetry.errors import LookupFailedError, ServiceError
from runtelemetry.reading import local_runs
from runtelemetry.reading.bucket import Bucket
from runtelemetry.reading.files import Warn, in_parallel
from runtelemetry.stores import Store, open_store

if TYPE_CHECKING:
    from runtelemetry.reading.cluster import Cluster

_Address = tuple[str, str]  # A URL and its endpoint.
_CLUSTER: _Address = ("", "")


@dataclass(frozen=True)
class Where:
    """Where to look for a run that is not given by its URL, and how to reach its store."""

    namespace: str | None = None
    all_namespaces: bool = False
    context: str | None = None
    kubeconfig: str | None = None
    endpoint: str | None = None  # The S3 store's address from here, where pods reach it by another.


class Lookup:
    """The cluster is asked first, and a bucket for what the cluster has forgotten."""

    def __init__(self, where: Where, reads_events: bool = True) -> None:
        self._where, self._reads_events = where, reads_events
        self._problems: dict[_Address, str] = {}  # Each says why a place could not be searched.
        self._matching: set[_Address] = set()  # These hold the runs of this machine that were asked for.
        self.vanished: dict[str, str] = {}  # By location, remarks on local runs of which nothing is stored.
        self._kept_runs: dict[str, Summary] | None = None

    @property
    def problems(self) -> list[str]:
        return list(self._problems.values())

    @property
    def unread(self) -> list[str]:
        """The problems that hide a run which is known to match."""
        return [problem for address, problem in self._problems.items() if address in self._matching]

    @cached_property
    def cluster(self) -> "Cluster":
        from runtelemetry.reading.cluster import Cluster  # A URL needs none, and the package is slow to load.

        where = self._where
        return Cluster(where.kubeconfig, where.context, where.namespace, where.all_namespaces)

    @cached_property
    def _dead(self) -> set[str]:
        return local_runs.dead_senders()

    def runs(self, text: str = "") -> list[Summary]:
        """All that a URL, a glob, a run's name or a RunTelemetry's name means, oldest first."""
        if url := as_url(text):
            return _by_age(self._bucket(url).runs())
        found = self._local(text)
        try:
            kept = self._kept_as(text)
            is_resource = any(each.name == text for each in self.cluster.resources())
            if not kept and text:
                kept = [run for run in self._kept().values() if run.resource == text]
                is_resource |= bool(kept)
            found += [*kept, *self._forgotten(text, is_resource)]
        except LookupFailedError as error:
            if not (found := found or self._local(text, by_resource=True)):
                raise self._not_found(text, str(error)) from None
            if self._where.kubeconfig or self._where.context:
                self._problems[_CLUSTER] = str(error)
        return _by_age({(run.key, run.location): run for run in reversed(found)}.values())

    def chosen(self, text: str) -> list[Summary]:
        """A name means its newest submission. A glob or a URL means all that it matches."""
        if url := as_url(text):
            runs = self.runs(text)
            return [run for run in runs if run.location == url] or runs or [self._plain_folder(url)]
        is_glob = _is_glob(text)
        runs = []
        if not is_glob:  # This spares a look at the buckets.
            with suppress(LookupFailedError):  # The full search below says what is wrong with the cluster.
                runs = self._local(text) or self._kept_as(text)
        if not (runs := _by_age(runs) or self.runs(text)):
            causes = "".join(f"; {problem}" for problem in self.problems if problem not in self.unread)
            raise self._not_found(
                text,
                f"no run {'matches' if is_glob else 'is named'} {text!r} in {self.cluster.scope} or its "
                f"buckets{causes}. See `runtelemetry runs`, try -n or -A, or give the URL of its folder",
            )
        if not is_glob and len(namespaces := sorted({run.namespace for run in runs})) > 1:
            raise LookupFailedError(f"that name is used in {', '.join(namespaces)}; choose one with -n")
        return runs if is_glob else runs[-1:]

    def in_full(self, run: Summary) -> Summary:
        """A listing of a bucket reads only the records that matter most."""
        if any(run is each for each in (self._kept_runs or {}).values()):
            return run
        found = self._bucket(run.location, run.endpoint, every_record=True).runs(
            wanted=lambda _: not run.workload
        )
        return next((each for each in found if each.key == run.key), run)

    def _kept(self) -> dict[str, Summary]:
        """The cluster's TrainingRuns, by namespace and name. They are read once, and only if needed."""
        if self._kept_runs is None:
            self._kept_runs = self.cluster.runs()
        return self._kept_runs

    def _kept_as(self, text: str) -> list[Summary]:
        """A workload's own name counts only if no run has it, since its run may have been given another."""
        kept = self._kept()
        found = [run for name, run in kept.items() if _means(text, run, name)]
        return found or [run for run in kept.values() if run.workload and run.workload.name == text]

    def _local(self, text: str, by_resource: bool = False) -> list[Summary]:
        where = self._where
        if where.context or where.kubeconfig:
            return []
        known = {
            (each.name, each.location, each.endpoint)
            for each in local_runs.remembered()
            if _matches(each.resource if by_resource else each.name, text.removesuffix("/"))
            if not each.namespace or where.namespace in (None, each.namespace)
        }
        found = in_parallel(lambda each: self._local_run(*each), sorted(known))
        return [run for runs in found for run in runs if where.namespace in (None, run.namespace)]

    def _local_run(self, name: str, location: str, endpoint: str) -> list[Summary]:
        self._matching.add((location, endpoint))
        runs = [run for run in self._search(location, endpoint) if run.name == name]
        if not runs and (location, endpoint) not in self._problems:
            self.vanished[location] = (
                f"run {name} was started on this machine, but {location} does not hold it"
            )
        return runs

    def _not_found(self, text: str, of_cluster: str) -> Exception:
        """What this machine knows comes first, since its user may have no cluster at all."""
        if self.unread:
            return ServiceError(f"{'; '.join(self.unread)}. As for a cluster: {of_cluster.rstrip('.')}")
        if self._where.context or self._where.kubeconfig or not (text or self.vanished):
            return LookupFailedError(of_cluster)
        close = get_close_matches(text, {each.name for each in local_runs.remembered()} - {text}, n=1)
        here = "; ".join(self.vanished.values()) or (
            f"no run on this machine {'matches' if _is_glob(text) else 'is named'} {text!r}"
            + "".join(f" (did you mean {name!r}?)" for name in close)
        )
        return LookupFailedError(f"{here}. As for a cluster: {of_cluster}")

    def _forgotten(self, text: str, is_resource: bool) -> list[Summary]:
        """A survey of all tenants must not take the reader's credentials to their stores."""
        if self._where.all_namespaces:
            return []
        kept = self._kept().values()
        shelves = {each.url: each.endpoint for each in self.cluster.shelves(text * is_resource)}
        for run in kept:  # Its RunTelemetry may be gone, and its older neighbours still there.
            if run.location.endswith(f"/{run.title}") and (not is_resource or run.resource == text):
                shelves.setdefault(run.location.removesuffix(f"/{run.title}"), run.endpoint)
        known, skip = (
            {run.key for run in kept},
            {run.location for run in kept if run.id and run.location.endswith(run.id)},
        )
        name = text.partition("/")[0] * (not is_resource)
        found: list[Summary] = []
        for url, endpoint in shelves.items():
            # Most paths put the name first, and then the other folders need no look.
            near = self._search(url, endpoint, skip, lambda folder: _matches(folder, name)) if name else []
            is_there = near or any(each.startswith(f"{url}/{name}/") for each in skip)
            found += near if is_there else self._search(url, endpoint, skip)
        return [
            run
            for run in found
            if run.namespace == self.cluster.namespace and run.key not in known
            if (run.resource in ("", text) if is_resource else _means(text, run, ""))
        ]

    def _search(
        self,
        url: str,
        endpoint: str,
        skip: Iterable[str] = (),
        wanted: Callable[[str], bool] = lambda _: True,
    ) -> list[Summary]:
        if (url, endpoint) in self._problems:
            return []
        try:
            return self._bucket(url, endpoint).runs(set(skip), wanted)
        except ServiceError as error:
            self._problems[url, endpoint] = f"{url} was not searched: {error}"
            return []

    def _bucket(self, url: str, endpoint: str = "", every_record: bool = False) -> Bucket:
        return Bucket(
            url,
            _endpoint(url, endpoint, self._where),
            every_record=every_record,
            reads_events=self._reads_events,
            dead=self._dead,
        )

    def _plain_folder(self, url: str) -> Summary:
        """No record describes it, but it may hold event files all the same."""
        if next(open_store(url, _endpoint(url, "", self._where)).list(), None) is None:
            raise LookupFailedError(
                f"there is nothing at {url}; `runtelemetry runs` on a folder above lists its runs"
            )
        now = datetime.now(UTC)
        return Summary(
            name=url.rpartition("/")[2],
            namespace="",
            location=url,
            started_at=now,
            last_pod_created_at=now,
            state="Ended",
            delivery="Incomplete",
            message="No delivery record describes this folder.",
        )


def find(names: Sequence[str], where: Where, warn: Warn, needs_all: bool) -> list[Summary]:
    """For those who go on to read the runs' files, so a run of release 0.1.0 comes without its values."""
    lookup = Lookup(where, reads_events=False)
    found = [run for name in names for run in lookup.chosen(name)]
    if needs_all and lookup.unread:
        raise ServiceError("; ".join(lookup.unread))
    for problem in (*lookup.problems, *lookup.vanished.values()):
        warn(problem)
    return found


def as_url(text: str) -> str:
    """Empty for a name. A path must look like one, since a folder may have a run's name by chance."""
    scheme, separator, rest = text.partition("://")
    if separator:
        return f"{scheme.lower()}://{rest.rstrip('/')}"
    if not text.startswith(("/", ".", "~")):
        return ""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Unlike pathlib, it accepts an unknown user.)
    if not path.is_dir():
        raise LookupFailedError(f"{path} is not a folder; give the folder that holds the event files")
    return f"file://{path.resolve()}"


def store_of(run: Summary, where: Where) -> Store:
    """The store whose top is the run's folder."""
    if not run.location:
        raise LookupFailedError(f"run {run.title} stores nothing in a bucket; that takes spec.storage")
    if run.location.startswith("file://") and not Path(run.location.removeprefix("file://")).is_dir():
        raise LookupFailedError(
            f"there is no {run.location} here; if it is on the pods' volume, mount that at the same path"
        )
    return open_store(run.location, _endpoint(run.location, run.endpoint, where))


def _endpoint(url: str, stated: str, where: Where) -> str:
    """A request to GCS carries the reader's own token, so it never goes where a tenant says."""
    return (where.endpoint or stated) if url.startswith("s3://") else ""


def _is_glob(text: str) -> bool:
    return not set(text).isdisjoint("*?[")


def _matches(name: str, glob: str) -> bool:
    return not glob or name == glob or fnmatchcase(name, glob)


def _means(text: str, run: Summary, object_name: str) -> bool:
    return (
        _matches(run.name, text)
        or (("/" in text) and _matches(run.title, text))
        or object_name.partition("/")[2] == text
    )


def _by_age(runs: Iterable[Summary]) -> list[Summary]:
    return sorted(runs, key=lambda run: (run.started_at, run.id, run.name))
