"""Each life of the trainer, and how it ended.

A relay notes each start and end in a file. The kubelet's word comes through the controller: it is all there
is for a pod with no relay, or whose relay was killed with its trainer, and it alone knows of an OOM kill.
"""

import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.discovery.files import open_below
from runtelemetry.agent.pipeline.redaction import redact
from runtelemetry.agent.pipeline.state import State
from runtelemetry.agent.sources.console import Spool
from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Settings
from runtelemetry.relay import files as relay_files
from runtelemetry.runs.signatures import TAIL_BYTES, explain

LOCAL_CONTAINER = "trainer"  # Outside a cluster there is one relay, and no container's name.
MOST_EARLIER_EXITS = 3
_READ_BYTES = 64 * 1024
_SAME_EXIT_SECONDS = 5

_Amount = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Entry(msgspec.Struct):
    """A line of the relay's file. One with no code is a start."""

    at: float
    offset: _Amount
    code: _Amount | None = None
    stopped: bool = False


class Life(msgspec.Struct, frozen=True):
    began_at: float = 0
    console_start: int | None = None  # None unless a relay saw it begin.
    end: TrainerExit | None = None


class History(msgspec.Struct, frozen=True):
    latest: Life = Life()
    earlier: tuple[Life, ...] = ()  # Only the last few.
    count: int = 0  # Of all the earlier lives.
    read_to: int = 0

    @property
    def earlier_exits(self) -> tuple[TrainerExit, ...]:
        return tuple(life.end for life in self.earlier if life.end)

    @property
    def awaits_kubelet(self) -> bool:
        end = self.latest.end
        return end is None or (end.code == 128 + signal.SIGKILL and not (end.reason or end.stopped))

    def followed_by(self, life: Life) -> "History":
        if self.latest.end is None and self.latest.console_start is None:  # It was only expected so far.
            return replace(self, latest=life)
        earlier = (*self.earlier, self.latest)[-MOST_EARLIER_EXITS:]
        return replace(self, latest=life, earlier=earlier, count=self.count + 1)


class Lives:
    """Safe to call from any thread."""

    def __init__(self, settings: Settings, state: State) -> None:
        self.container = settings.container or LOCAL_CONTAINER
        self._folder = Path(settings.console_dir, self.container) if settings.console else None
        self._table = state.table("lives", History)
        self._history = self._table.get() or History()
        self._lock = threading.RLock()

    def history(self) -> History:
        with self._lock:
            while lines := self._unread():
                history = self._history
                for line in lines.splitlines():
                    with suppress(msgspec.DecodeError, UnicodeError):
                        history = self._with(history, msgspec.json.decode(line, type=_Entry))
                self._keep(replace(history, read_to=history.read_to + len(lines)))
            return self._history

    def expect(self, at: float) -> None:
        """The trainer is about to start, so any end that is known is an earlier one."""
        with self._lock:
            self._keep(self.history().followed_by(Life(at)))

    def hear(self, end: TrainerExit | None, now: float) -> None:
        """Take the word of the kubelet, or of `runtelemetry run`. None says that the trainer is running."""
        with self._lock:
            history = self.history()
            latest, earlier = history.latest, history.earlier
            has_relay = latest.console_start is not None
            if end is None:
                if latest.end and not has_relay:
                    self.expect(now)
            elif earlier and end.at < latest.began_at and not _is_same(latest.end, end):
                before = self._ended(earlier[-1], end, latest.console_start)
                if has_relay or latest.end:
                    self._keep(replace(history, earlier=(*earlier[:-1], before)))
                else:  # A controller that had just started did not know of this end yet.
                    self._keep(replace(history, latest=before, earlier=earlier[:-1], count=history.count - 1))
            elif latest.end and not has_relay and not _is_same(latest.end, end):
                self._keep(history.followed_by(Life(end.at, end=end)))
            else:
                self._keep(replace(history, latest=self._ended(latest, end)))

    def assume_killed(self, now: float) -> None:
        """Outside a cluster nobody reports a relay that was killed with its trainer."""
        with self._lock:
            if (latest := self.history().latest).end is None and latest.console_start is not None:
                self.hear(TrainerExit(128 + signal.SIGKILL, now), now)

    def assume_stopped(self, now: float) -> None:
        """The kubelet reports no exit of a pod that it is stopping until we have ended too."""
        with self._lock:
            if self.history().latest.end is None:
                self.hear(TrainerExit(128 + signal.SIGTERM, now, stopped=True), now)

    def _unread(self) -> bytes:
        # The trainer can write here too, so it is opened with the same care as a watched file.
        if self._folder:
            with suppress(OSError), open_below(str(self._folder), relay_files.LIVES) as file:
                file.seek(self._history.read_to)
                data = file.read(_READ_BYTES)
                return data[: data.rfind(b"\n") + 1]
        return b""

    def _with(self, history: History, entry: _Entry) -> History:
        if entry.code is None:
            return history.followed_by(Life(entry.at, entry.offset))
        end = TrainerExit(entry.code, entry.at, entry.stopped)
        return replace(history, latest=self._ended(history.latest, end, entry.offset))

    def _ended(self, life: Life, end: TrainerExit, console_end: int | None = None) -> Life:
        if life.end:
            return replace(life, end=replace(life.end, reason=life.end.reason or end.reason))
        if self._folder and life.console_start is not None:
            with suppress(OSError):
                spool = Spool(self._folder, b"")
                stop = spool.size if console_end is None else console_end
                tail = spool.text(max(life.console_start, stop - TAIL_BYTES), stop) if end.code else ""
                end = replace(end, console_end=stop, evidence=explain(tail, redact, raised=end.code == 1))
        return replace(life, end=end)

    def _keep(self, history: History) -> None:
        if history != self._history:
            self._history = history
            self._table.put("", history)


def _is_same(known: TrainerExit | None, heard: TrainerExit) -> bool:
    return known is not None and known.code == heard.code and abs(known.at - heard.at) < _SAME_EXIT_SECONDS
