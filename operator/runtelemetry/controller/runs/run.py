"""One run: its pods, and the sums of those that are gone.

A pod is counted either as itself or in the sums, never in both. Status keeps the two shares apart, so a
restarted controller takes the sums from there and the rest from the pods.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from runtelemetry.api.status import Departed, PodCounts, SinkStatus, Summary, Usage, WorkloadStatus
from runtelemetry.contract import arithmetic
from runtelemetry.contract.arithmetic import IN_STATUS, Sinks
from runtelemetry.contract.record import NOTHING_WRITTEN, SinkRecord
from runtelemetry.contract.settings import Workload
from runtelemetry.controller.runs.diagnosis import diagnose, restart_notes
from runtelemetry.controller.runs.pods import FIRST_CHECK_IN_SECONDS, Moment, Pod
from runtelemetry.runs import training
from runtelemetry.runs.lives import Life
from runtelemetry.runs.training import Ending, whole_second

_MOST_GONE_LIVES = 5000
_MOST_OF_ONE_POD = 2**48  # Sums of these still fit the API server's integers.
_COUNTED_USAGE = ("requests", "printed_bytes", "shown_bytes")
_LINKING_SINKS = ("vertex", "mlflow")
_DESCRIPTION = ("name", "id", "namespace", "kind", "location", "endpoint", "console", "workload", "resource")


class Run:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.ending: Ending | None = None
        self.last: Summary | None = None
        self.earlier: Summary | None = None  # What an earlier controller knew of the run.
        self.has_news = True  # Something more than counters has changed since the last summary.
        self._summed_at = 0.0
        self._gone_counts: Counter[str] = Counter()
        self._gone_sinks: Sinks = {}
        self._gone_usage: Counter[str] = Counter()
        self._gone_lives: list[Life] = []
        self._stored: Summary | None = None  # That earlier summary, until its pods are accounted for.

    @property
    def workload(self) -> Workload | None:
        return next((pod.settings.workload for pod in reversed(self.pods.values()) if pod.settings), None)

    def resume(self, stored: Summary) -> None:
        """Carry on from what an earlier controller reported."""
        departed = stored.departed or Departed()
        self._gone_counts = Counter(dict(departed.pods))
        self._gone_sinks = _from_status(departed.sinks)
        self._gone_usage = Counter(dict(departed.usage or Usage()))
        self.last = self.earlier = self._stored = stored
        self.has_news = True

    def retire(self, pods: Iterable[Pod], moment: Moment) -> None:
        """Move deleted pods into the sums."""
        if self._stored:
            self._count_missed_deletions(self._stored, moment)
        self.report(moment)  # The report keeps the pods' times.
        for pod in pods:
            del self.pods[pod.uid]
            self._gone_counts.update(pod.counted_as(moment))
            self._gone_sinks = _add([self._gone_sinks, pod.sinks])
            self._gone_usage += _usage([pod])
            self._gone_lives += pod.lives(moment) if pod.outcome != "unstarted" else ()
        del self._gone_lives[:-_MOST_GONE_LIVES]

    def report(self, moment: Moment, fresh_seconds: float = 0) -> Summary | None:
        """None for a run of which no pod ever started. Counters may be `fresh_seconds` old."""
        if not self.has_news and moment.now - self._summed_at < fresh_seconds:
            return self.last
        if stored := self._stored:
            # Until they check in, the pods' share of the sums is unknown, so the old report stands.
            if any(map(_is_unheard, self._survivors(stored))) and moment.listened < FIRST_CHECK_IN_SECONDS:
                return stored
            self._count_missed_deletions(stored, moment)
        pods = [pod for pod in self.pods.values() if pod.outcome != "unstarted"]
        self.has_news, self._summed_at = False, moment.now
        is_real = pods or self._gone_counts["total"]
        self.last = (
            self._sum_up(sorted(pods, key=lambda pod: (pod.created_at, pod.name)), moment)
            if is_real
            else None
        )
        return self.last

    def _survivors(self, stored: Summary) -> list[Pod]:
        newest = stored.last_pod_created_at.timestamp()
        return [pod for pod in self.pods.values() if pod.created_at <= newest and pod.outcome != "unstarted"]

    def _count_missed_deletions(self, stored: Summary, moment: Moment) -> None:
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
            self._gone_usage = Counter({name: getattr(stored.usage, name) for name in _COUNTED_USAGE})
            self._gone_sinks = {name: arithmetic.closed(sink) for name, sink in whole.items()}
        elif not any(map(_is_unheard, survivors)):
            # The survivors have sent more since, so the difference errs low.
            known = _add([self._gone_sinks, *(pod.sinks for pod in survivors)])
            rest = {
                name: arithmetic.without_pending(arithmetic.subtract(sink, known.get(name, SinkRecord())))
                for name, sink in whole.items()
            }
            self._gone_sinks = _add([self._gone_sinks, rest])

    def _sum_up(self, pods: list[Pod], moment: Moment) -> Summary:
        deleted = [pod for pod in pods if pod.deleted_at is not None]
        gone_counts = self._gone_counts + count(deleted, moment)
        gone_sinks = _add([self._gone_sinks, *(pod.sinks for pod in deleted)])
        present = [pod for pod in pods if pod.deleted_at is None]
        counts = PodCounts(**(gone_counts + count(present, moment)))
        sinks = _to_status(_with_present_health([*(pod.sinks for pod in present), gone_sinks], present))
        state, message = diagnose(counts, sinks, pods)
        last = self.last
        notes = [note for pod in pods if pod.record for note in pod.record.notes]
        # Whether nothing was written is a matter for the whole run, which `diagnose` speaks of.
        notes = [note for note in notes if not note.startswith(NOTHING_WRITTEN)]
        notes[:0] = (note for note in restart_notes(pods) if note not in message)
        has_ended = not (counts.pending or counts.running)
        created = [whole_second(pod.created_at) for pod in pods]
        created += [last.started_at, last.last_pod_created_at] if last else []
        ends = [whole_second(pod.ended_at) for pod in pods if pod.ended_at is not None]
        ends += [last.ended_at] if last and last.ended_at else []
        ended_at = max(ends, default=whole_second(moment.now)) if has_ended else None
        heard_at = max((pod.record.updated_at for pod in pods if pod.record), default=0)
        elapsed = (ended_at.timestamp() if ended_at else heard_at) - min(created).timestamp()
        lives = [*self._gone_lives, *(life for pod in pods for life in pod.lives(moment))]
        gone_usage = self._gone_usage + _usage(deleted)
        summary = Summary(
            **(
                _describe(pods[-1])
                if pods or not last
                else {name: getattr(last, name) for name in _DESCRIPTION}
            ),
            **training.summarise(lives, has_ended, elapsed, self.ending, self.earlier),
            delivery=state,
            message=message,
            link=next((sink.location for name in _LINKING_SINKS for sink in sinks if sink.name == name), ""),
            started_at=min(created),
            last_pod_created_at=max(created),
            ended_at=ended_at,
            pods=counts,
            sinks=sinks,
            usage=Usage(**(gone_usage + _usage(present))),
            notes=_few(notes or (last.notes if last and not present else ())),
            departed=Departed(
                pods=PodCounts(**gone_counts), sinks=_to_status(gone_sinks), usage=Usage(**gone_usage)
            )
            if gone_counts["total"]
            else None,
        )
        summary.columns = training.columns(summary)
        return summary


def _usage(pods: Iterable[Pod]) -> Counter[str]:
    usage: Counter[str] = Counter()
    for pod in pods:
        for name in _COUNTED_USAGE if pod.record else ():
            usage[name] += min(max(getattr(pod.record, name), 0), _MOST_OF_ONE_POD)
        if pod.admission and pod.ended_at is None:
            usage["added_millicores"] += pod.admission.added_millicores
            usage["added_memory_bytes"] += pod.admission.added_memory_bytes
            usage["vertex_requests_per_minute"] += round(pod.lease.vertex_requests_per_minute or 0)
            usage["logging_bytes_per_minute"] += round(pod.lease.logging_bytes_per_minute or 0)
    return usage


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


def _describe(pod: Pod) -> dict[str, Any]:
    assert pod.settings
    identity, workload = pod.settings.identity, pod.settings.workload
    return {
        "name": identity.run_name,
        "id": identity.run_id,
        "namespace": pod.namespace,
        "kind": identity.kind,
        "location": pod.place.location,
        "endpoint": pod.place.endpoint,
        "console": pod.admission.console if pod.admission else "Relay" if pod.place.archive else "Off",
        "workload": workload and WorkloadStatus.model_validate(msgspec.to_builtins(workload)),
        "resource": pod.resource,
    }
