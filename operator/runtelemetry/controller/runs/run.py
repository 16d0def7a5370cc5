"""One run: its pods, and the sums of those that are gone.

A pod is counted either as itself or in the sums, never in both. Status keeps the two shares apart, so a
restarted controller takes the sums from there and the rest from the pods.
"""

import math
import posixpath
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from runtelemetry.api.status import Departed, Failure, PodCounts, RunStatus, SinkStatus
from runtelemetry.contract import arithmetic
from runtelemetry.contract.arithmetic import IN_STATUS, Sinks
from runtelemetry.contract.record import NOTHING_WRITTEN, SinkRecord
from runtelemetry.contract.settings import Identity, Settings, Storage
from runtelemetry.controller.runs.diagnosis import diagnose, restart_notes
from runtelemetry.controller.runs.pods import FIRST_CHECK_IN_SECONDS, Moment, Pod
from runtelemetry.stores import layout


class Run:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self._gone_counts: Counter[str] = Counter()
        self._gone_sinks: Sinks = {}
        self._gone_until = 0.0  # when the last of the pods in those sums ended
        self._last: RunStatus | None = None
        self._stored: RunStatus | None = None  # An earlier controller's report, until it is accounted for.

    def resume(self, stored: RunStatus) -> Self:
        """Carry on from what an earlier controller reported."""
        departed = stored.departed or Departed()
        self._gone_counts = Counter(dict(departed.pods))
        self._gone_sinks = _from_status(departed.sinks)
        self._gone_until = stored.first_failure.at.timestamp() if stored.first_failure else 0
        self._last = self._stored = stored
        return self

    def retire(self, pods: Iterable[Pod], moment: Moment) -> None:
        """Move deleted pods into the sums."""
        if self._stored:
            self._count_missed_deletions(self._stored, moment)
        self.report(moment)  # The report keeps the pods' times and the first failure.
        for pod in pods:
            del self.pods[pod.uid]
            self._gone_until = max(self._gone_until, pod.ended_at or 0)
            self._gone_counts.update(pod.counted_as(moment))
            self._gone_sinks = _add([self._gone_sinks, pod.sinks])

    def report(self, moment: Moment) -> RunStatus | None:
        """None for a run of which no pod ever started."""
        if stored := self._stored:
            # Until they check in, the pods' share of the sums is unknown, so the old report stands.
            if any(map(_is_unheard, self._survivors(stored))) and moment.listened < FIRST_CHECK_IN_SECONDS:
                return stored
            self._count_missed_deletions(stored, moment)
        pods = [pod for pod in self.pods.values() if pod.outcome != "unstarted"]
        if not pods and not self._gone_counts["total"]:
            return None
        self._last = self._sum_up(sorted(pods, key=lambda pod: (pod.created_at, pod.name)), moment)
        return self._last

    def _survivors(self, stored: RunStatus) -> list[Pod]:
        newest = stored.last_pod_created_at.timestamp()
        return [pod for pod in self.pods.values() if pod.created_at <= newest and pod.outcome != "unstarted"]

    def _count_missed_deletions(self, stored: RunStatus, moment: Moment) -> None:
        """Account for the pods that were deleted while no controller ran."""
        self._stored = None
        survivors = self._survivors(stored)
        missing = Counter(dict(stored.pods)) - self._gone_counts - count(survivors, moment)
        if not missing["total"]:
            return
        complete = min(missing["complete"], missing["total"])
        unfinished = max(missing["total"] - complete - missing["incomplete"], 0)
        self._gone_counts.update(
            total=missing["total"],
            complete=complete,
            incomplete=missing["total"] - complete,
            vanished=missing["vanished"] + unfinished,
            wrote_nothing=missing["wrote_nothing"],
            failed=missing["failed"],
            restarted=missing["restarted"],
        )
        whole = _from_status(stored.sinks)
        if not survivors:
            self._gone_sinks = {name: arithmetic.closed(sink) for name, sink in whole.items()}
        elif not any(map(_is_unheard, survivors)):
            # The survivors have sent more since, so the difference errs low.
            known = _add([self._gone_sinks, *(pod.sinks for pod in survivors)])
            rest = {
                name: arithmetic.without_pending(arithmetic.subtract(sink, known.get(name, SinkRecord())))
                for name, sink in whole.items()
            }
            self._gone_sinks = _add([self._gone_sinks, rest])

    def _sum_up(self, pods: list[Pod], moment: Moment) -> RunStatus:
        deleted = [pod for pod in pods if pod.deleted_at is not None]
        gone_counts = self._gone_counts + count(deleted, moment)
        gone_sinks = _add([self._gone_sinks, *(pod.sinks for pod in deleted)])
        present = [pod for pod in pods if pod.deleted_at is None]
        counts = PodCounts(**(gone_counts + count(present, moment)))
        sinks = _to_status(_with_present_health([*(pod.sinks for pod in present), gone_sinks], present))
        state, message = diagnose(counts, sinks, pods)
        last = self._last
        notes = [note for pod in pods if pod.record for note in pod.record.notes]
        # Whether nothing was written is a matter for the whole run, which `diagnose` speaks of.
        notes = [note for note in notes if not note.startswith(NOTHING_WRITTEN)]
        notes[:0] = (note for note in restart_notes(pods) if note not in message)
        has_ended = not (counts.pending or counts.running)
        created = [whole_second(pod.created_at) for pod in pods]
        created += [last.started_at, last.last_pod_created_at] if last else []
        ends = [whole_second(pod.ended_at) for pod in pods if pod.ended_at is not None]
        ends += [last.ended_at] if last and last.ended_at else []
        return RunStatus(
            **(_describe(pods[-1]) if pods or not last else _description_in(last)),
            state=state,
            message=message,
            link=next((sink.location for sink in sinks if sink.name == "vertex"), ""),
            started_at=min(created),
            last_pod_created_at=max(created),
            ended_at=max(ends, default=whole_second(moment.now)) if has_ended else None,
            pods=counts,
            sinks=sinks,
            first_failure=self._first_failure(pods, has_ended),
            notes=_few(notes or (last.notes if last and not present else ())),
            departed=Departed(pods=PodCounts(**gone_counts), sinks=_to_status(gone_sinks))
            if gone_counts["total"]
            else None,
        )

    def _first_failure(self, pods: list[Pod], has_ended: bool) -> Failure | None:
        """A job keeps its name when it is restarted or applied again, and its new outcome is what counts."""
        fresh = _since_restart(pods, self._gone_until)
        failures = [*filter(None, map(_failure, fresh))]
        if not failures and not (fresh and has_ended):
            known = self._last.first_failure if self._last else None
            failures = [*filter(None, [*map(_failure, pods), known])]
        return min(failures, key=lambda failure: failure.at, default=None)


def _add(parts: Iterable[Sinks]) -> dict[str, SinkRecord]:
    return arithmetic.add_by_name(parts, IN_STATUS)


def _few(notes: Iterable[str]) -> list[str]:
    return list(arithmetic.few(notes, IN_STATUS.notes, IN_STATUS.text_length))


def _to_status(sinks: Sinks) -> list[SinkStatus]:
    """An error that a retry has made good is left out."""
    current = {
        name: sink if sink.state == "failing" else replace(sink, last_error="")
        for name, sink in sinks.items()
    }
    return [SinkStatus(name=name, **msgspec.to_builtins(sink)) for name, sink in current.items()]


def _from_status(sinks: Iterable[SinkStatus]) -> Sinks:
    return {sink.name: msgspec.convert(sink.as_json(), SinkRecord) for sink in sinks}


def _since_restart(pods: list[Pod], gone_until: float) -> list[Pod]:
    """The pods made after all earlier ones, now deleted, had ended. `pods` are oldest first."""
    start = len(pods)
    for position, pod in enumerate(pods):
        if 0 < gone_until < pod.created_at:
            start = position
        gone_until = max(gone_until, (pod.deleted_at and pod.ended_at) or math.inf)
    return pods[start:]


def count(pods: Iterable[Pod], moment: Moment) -> Counter[str]:
    return Counter(field for pod in pods for field in pod.counted_as(moment))


def _is_unheard(pod: Pod) -> bool:
    return pod.ended_at is None and pod.record is None


def _with_present_health(parts: list[Sinks], present: list[Pod]) -> Sinks:
    """A pod that ended while a sink was failing must not make its successors look ill."""
    sinks = _add(parts)
    running = [pod.sinks for pod in present if pod.outcome == "running"]
    for name, sink in sinks.items():
        if sink.state == "failing" and running:
            state = arithmetic.worst_state(each[name] for each in running if name in each)
            sinks[name] = replace(sink, state=state)
    return sinks


def whole_second(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def _describe(pod: Pod) -> dict[str, Any]:
    assert pod.settings
    identity, storage = pod.settings.identity, pod.settings.storage
    return {
        "name": identity.run_name,
        "namespace": pod.namespace,
        "kind": identity.kind,
        "location": run_location(storage, identity) if storage else "",
        "endpoint": storage.endpoint if storage else "",
        "console": pod.admission.console if pod.admission else "Off",
    }


def _description_in(report: RunStatus) -> dict[str, Any]:
    return report.model_dump(
        include={"name", "namespace", "kind", "location", "endpoint", "console"}, by_alias=False
    )


def run_location(storage: Storage, identity: Identity) -> str:
    """The deepest folder that holds every rank and attempt: what a pod's folder shares with a sibling's."""
    sibling = replace(
        identity, rank=f"{identity.rank}x", attempt=identity.attempt + 1, pod=f"{identity.pod}x"
    )
    folders = [layout.pod_folder(storage, each) for each in (identity, sibling)]
    return posixpath.join(layout.store_url(storage, identity), posixpath.commonpath(folders)).rstrip("/")


def _failure(pod: Pod) -> Failure | None:
    if pod.settings is None or (ended := pod.failure) is None:
        return None
    identity = pod.settings.identity
    return Failure(
        rank=str(identity.rank),
        pod=pod.name,
        attempt=identity.attempt,
        container=pod.settings.container,
        exit_code=ended.code,
        reason=ended.reason,
        at=datetime.fromtimestamp(ended.at, UTC),
        console_archive=_console_archive(pod.settings),
    )


def _console_archive(settings: Settings) -> str:
    storage, identity = settings.storage, settings.identity
    if storage is None or settings.console is None:
        return ""
    return posixpath.join(layout.store_url(storage, identity), layout.console_folder(storage, identity))
