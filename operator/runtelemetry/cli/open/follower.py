"""Keeps the mirrors of a viewer's runs up to date, and adds the runs that come later."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from runtelemetry.api.status import Summary
from runtelemetry.cli import output
from runtelemetry.errors import LookupFailedError, ServiceError
from runtelemetry.reading.cache import Cache
from runtelemetry.reading.choice import as_name, choose, has_ended
from runtelemetry.reading.files import in_parallel
from runtelemetry.reading.lookup import Where, store_of
from runtelemetry.reading.mirror import Mirror, Plan, Selection, below

POLL_SECONDS = 2.0
_POLLS_FOR_EACH_LOOKUP = 5
_ENDED_RUNS_FOR_EACH_POLL = 4  # Each listing is billed, so the runs that have ended take turns.
_MAY_MEAN_MORE = re.compile(r"[*?[]|://")
_FAILURES = (LookupFailedError, ServiceError, OSError)


class _StoppedError(Exception):
    pass


@dataclass
class _Followed:
    label: str
    run: Summary
    mirror: Mirror
    polled_at: float = 0


class Follower:
    def __init__(self, names: Sequence[str], where: Where, cache: Cache, selection: Selection) -> None:
        self.logdir = cache.viewer / "logdir"
        self.logdir.mkdir()
        self.is_stopped = False
        self._names, self._where = [as_name(name) for name in names], where
        self._cache, self._selection = cache, selection
        self._runs: dict[object, _Followed] = {}
        self._warned: set[str] = set()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def fetch(self, runs: dict[str, Summary]) -> None:
        """The first round. It raises if no run can be read, since TensorBoard would show an empty page."""
        errors = self._adopt(runs)
        columns = ("Fetching", BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            plans, later_errors = self._update(list(self._runs.values()), bar)
        errors += later_errors
        if not plans:
            raise errors[0]
        for error in errors:
            self._warn(str(error))
        size = sum(stored.size for plan in plans for stored in plan.wanted)
        news = (
            f"{decimal(size)} to show, of which {decimal(sum(plan.missing_bytes for plan in plans))} fetched."
        )
        if unread := [stored.size for plan in plans for stored in plan.unread]:
            news += f" Not fetched, as TensorBoard does not read them: {_files(unread)}; see --all-files."
        console.print(news, highlight=False, soft_wrap=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self.is_stopped = True
        if self._thread.is_alive():
            self._thread.join(2 * POLL_SECONDS)

    def poll(self, look_again: bool) -> None:
        errors = self._look_again() if look_again else []
        by_turn = sorted(self._runs.values(), key=lambda each: each.polled_at)
        ended = [each for each in by_turn if each.polled_at and has_ended(each.run)]
        due = [each for each in by_turn if not (each.polled_at and has_ended(each.run))]
        errors += self._update(due + ended[:_ENDED_RUNS_FOR_EACH_POLL], Progress(disable=True))[1]
        for error in errors:
            self._warn(f"{error}; trying again")

    def _follow(self) -> None:
        for polls in count(1):
            for _ in range(20):
                time.sleep(POLL_SECONDS / 20)
                if self.is_stopped:
                    return
            try:
                self.poll(polls % _POLLS_FOR_EACH_LOOKUP == 0)
            except Exception as error:  # Otherwise the page would go stale, and never recover.
                if not self.is_stopped:
                    self._warn(f"cannot follow the runs: {error!r}; trying again")

    def _look_again(self) -> list[Exception]:
        """Only a glob or a URL can come to mean more runs."""
        if not any(map(_MAY_MEAN_MORE.search, self._names)):
            return []
        try:
            found = choose(self._names, self._where, self._warn)
        except _FAILURES as error:
            return [error]
        return self._adopt({label: run for label, run in found.items() if run.location})

    def _adopt(self, runs: dict[str, Summary]) -> list[Exception]:
        by_place = {(run.location, run.id): (label, run) for label, run in runs.items()}
        for gone in [self._runs.pop(place) for place in self._runs.keys() - by_place.keys()]:
            gone.mirror.remove()
            self._cache.release(gone.mirror.cached)
        errors: list[Exception] = []
        for place, (label, run) in by_place.items():
            try:
                if place not in self._runs:
                    self._runs[place] = _Followed(label, run, self._mirror(label, run, len(runs) == 1))
                self._runs[place].run = run
            except _FAILURES as error:
                errors.append(error)
        return errors

    def _mirror(self, label: str, run: Summary, is_alone: bool) -> Mirror:
        """A run that can have no company needs no folder of its own."""
        cached = self._cache.take(store_of(run, self._where), self._where.endpoint or run.endpoint)
        names = [name for name in self._names if name.rstrip("/") != run.location]
        if is_alone and not any(map(_MAY_MEAN_MORE.search, names)):
            label = ""
        elif any(label == other.label for other in self._runs.values()):
            label = run.location.partition("://")[2]
        return Mirror(cached, run.id, below(self.logdir, label), self._selection, self._warn)

    def _update(self, runs: list[_Followed], bar: Progress) -> tuple[list[Plan], list[Exception]]:
        """Returns the plans that were carried out, and what kept the others from it."""
        errors: list[Exception] = []
        planned: list[tuple[_Followed, Plan]] = []
        done: list[Plan] = []
        task = bar.add_task("", total=None)

        def attempt(step: Callable[[], None]) -> None:
            try:
                step()
            except _FAILURES as error:
                errors.append(error)

        def plan(each: _Followed) -> None:
            each.polled_at = time.monotonic()
            if found := each.mirror.plan():
                planned.append((each, found))

        def advance(size: int) -> None:
            if self.is_stopped:
                raise _StoppedError
            bar.advance(task, size)

        def carry_out(each: _Followed, plan: Plan) -> None:
            each.mirror.carry_out(plan, advance)
            done.append(plan)
            self._warn_of_large_files(each.label, plan)

        in_parallel(lambda each: attempt(lambda: plan(each)), runs)
        fitting = self._fitting(planned, errors)
        bar.update(task, total=sum(plan.missing_bytes for _, plan in fitting))
        in_parallel(lambda pair: attempt(lambda: carry_out(*pair)), fitting)
        return done, errors

    def _fitting(
        self, planned: list[tuple[_Followed, Plan]], errors: list[Exception]
    ) -> list[tuple[_Followed, Plan]]:
        """Where the cache cannot hold them all, the newest runs come first."""
        room = self._cache.make_room(sum(plan.missing_bytes for _, plan in planned)) if planned else 0
        fitting = []
        for each, plan in sorted(planned, key=lambda pair: pair[0].run.started_at, reverse=True):
            if plan.missing_bytes <= max(room, 0):
                room -= plan.missing_bytes
                fitting.append((each, plan))
            else:
                problem = f"the cache has no room for the new data of run {each.label}; raise --cache-gib"
                errors.append(LookupFailedError(problem))
        return fitting

    def _warn_of_large_files(self, label: str, plan: Plan) -> None:
        if plan.too_large:
            files, example = _files([stored.size for stored in plan.too_large]), plan.too_large[0].key
            self._warn(f"run {label}: left out {files} over --max-file-mib, such as {example}")

    def _warn(self, message: str) -> None:
        """Every round meets the same problems, and each is told once."""
        if message not in self._warned:
            self._warned.add(message)
            output.warn(message)


def _files(sizes: list[int]) -> str:
    return f"{len(sizes):,} file{'s' * (len(sizes) != 1)} ({decimal(sum(sizes))})"
