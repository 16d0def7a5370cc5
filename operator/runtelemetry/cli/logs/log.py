"""Which lines of a run's consoles to print, at first and as they grow."""

import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import typer

from runtelemetry.api.status import Summary
from runtelemetry.cli.cluster_options import printable
from runtelemetry.cli.output import warn
from runtelemetry.errors import LookupFailedError, ServiceError
from runtelemetry.reading.choice import choose, has_ended, some
from runtelemetry.reading.console import Life, lives
from runtelemetry.reading.files import RunFiles
from runtelemetry.reading.lookup import Where, store_of

POLL_SECONDS = 2.0
_POLLS_FOR_EACH_LOOKUP = 5
_NO_ARCHIVE = "that takes spec.storage, console settings, and a container with a command"


class Wanted(NamedTuple):
    rank: str | None
    attempt: int | None
    container: str | None


class Log:
    def __init__(self, name: str, where: Where, wanted: Wanted) -> None:
        runs = choose([name], where, warn)
        if len(runs) != 1:
            raise LookupFailedError(f"{name} means {len(runs)} runs; choose one of {some(list(runs))}")
        (self._run,) = runs.values()
        self._name, self._where, self._wanted = name, where, wanted
        self._store = store_of(self._run, where)
        chosen = next((each for each in self._run.history if each.number == wanted.attempt), self._run)
        self._rank = wanted.rank or (chosen.failure and chosen.failure.rank)
        self._read_to: dict[str, int] = {}  # The keys are the pods' own folders.
        self._heading = ""
        self._attempt_has_ended = False

    def read(self, tail: int | None) -> Iterator[list[str]]:
        files = RunFiles(self._store, self._run.id)
        found = self._lives(files)
        if not any(life.archive.size for life in found):
            raise LookupFailedError(self._why_nothing(files))
        if not (chosen := self._chosen(found)):
            known = f"{found[0].attempts[0]} to {found[-1].attempts[-1]}"
            raise LookupFailedError(f"rank {self._rank} has attempts {known}; choose one with --attempt")
        yield from self._new_lines(chosen, tail)

    def follow(self, tail: int | None) -> Iterator[list[str]]:
        """The run's state is asked before each read, so that its last lines are never missed."""
        if has_ended(self._run):
            yield from self.read(tail)
            return
        yield from self._new_lines(self._chosen(self._lives(RunFiles(self._store, self._run.id))), tail)
        problem = ""
        for polls in count(1):
            time.sleep(POLL_SECONDS)
            try:
                is_last = self._attempt_has_ended or (polls % _POLLS_FOR_EACH_LOOKUP == 0 and self._is_over())
                yield from self._new_lines(self._chosen(self._lives(RunFiles(self._store, self._run.id))))
            except (ServiceError, LookupFailedError) as error:
                if problem != (problem := str(error)):
                    warn(f"{problem}; trying again")
            else:
                if is_last:
                    return

    def _is_over(self) -> bool:
        again: list[Summary] = list(choose([self._name], self._where, lambda _: None).values())
        return all(has_ended(run) for run in again if run.key == self._run.key)

    def _lives(self, files: RunFiles) -> list[Life]:
        def lives_of(rank: str) -> list[Life]:
            return lives(self._store, files.pods(rank), self._wanted.container)

        if not self._rank and (ranks := files.ranks()):
            self._rank = next((rank for rank in ranks if self._chosen(lives_of(rank))), ranks[0])
        return lives_of(self._rank or "")

    def _chosen(self, found: list[Life]) -> list[Life]:
        if (attempt := self._wanted.attempt) is None:
            return found
        self._attempt_has_ended = any(life.attempts.start > attempt for life in found)
        return [life for life in found if attempt in life.attempts]

    def _new_lines(self, chosen: list[Life], tail: int | None = None) -> Iterator[list[str]]:
        if tail is not None:
            ends: list[tuple[Life, list[str]]] = []
            for life in reversed(chosen):
                ends.insert(0, (life, life.archive.tail(life.start, life.end, tail)))
                tail -= len(ends[0][1])
            for life, lines in ends:
                self._read_to[life.pod.own_folder] = life.end
                if lines:
                    self._introduce(life)
                    yield lines
            return
        for life in chosen:
            if (start := max(life.start, self._read_to.get(life.pod.own_folder, 0))) < life.end:
                self._introduce(life)
                yield from life.archive.lines(start, life.end)
                self._read_to[life.pod.own_folder] = life.end

    def _introduce(self, life: Life) -> None:
        """The heading goes to stderr, so that stdout holds only what the container printed."""
        first, last = life.attempts[0], life.attempts[-1]
        attempts = f"attempt {first}" if first == last else f"attempts {first} to {last} together"
        pod = life.pod.record.identity.pod if life.pod.record else ""
        heading = f"==> rank {self._rank}, {attempts}{f', pod {pod}' * bool(pod)} <=="
        if heading != self._heading:
            self._heading = heading
            typer.echo(printable(heading), err=True)

    def _why_nothing(self, files: RunFiles) -> str:
        title, ranks = self._run.title, files.ranks()
        if ranks and self._rank not in ranks:
            return f"run {title} stored nothing of rank {self._rank}; give --rank one of {some(ranks)}"
        pods = files.pods(self._rank or "")
        if containers := sorted({name for pod in pods for name in pod.consoles}):
            return f"that container's console was not archived; give --container one of {some(containers)}"
        if any(
            each.name == "console" and (each.dropped or each.state == "failing") for each in self._run.sinks
        ):
            return f"the console of run {title} has not reached {self._run.location}. {self._run.message}"
        if any(pod.record and "console" in pod.record.sinks for pod in pods):
            yet = "" if has_ended(self._run) else " yet"
            return (
                f"nothing was archived for rank {self._rank} of run {title}{yet}; "
                "it printed nothing, unless `runtelemetry status` shows console output that did not arrive"
            )
        return f"{self._run.location} holds no console of run {title} yet; {_NO_ARCHIVE}"
