"""A run's summary from what its pods left in the bucket, made as the controller makes it from a cluster."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from posixpath import join

from msgspec.structs import replace

from runtelemetry.api.status import Summary
from runtelemetry.contract.names import NAME_LABEL
from runtelemetry.contract.record import RECORD_VERSION, DeliveryRecord, TrainerExit
from runtelemetry.contract.settings import Settings
from runtelemetry.contract.vitals import Evidence
from runtelemetry.controller.runs.pods import Moment, Place, Pod
from runtelemetry.controller.runs.run import Run
from runtelemetry.controller.runs.trainer import Trainer
from runtelemetry.runs import index
from runtelemetry.runs.index import Entry
from runtelemetry.runs.lives import Stop, rank_order
from runtelemetry.runs.training import whole_second

Records = Mapping[str, DeliveryRecord]  # The key is a pod's own folder, below the run's.

# An idle agent writes nothing, so only a long silence means that a pod is gone.
_SILENCE_SECONDS = 24 * 3600
_SILENCE_AFTER_AN_END_SECONDS = 3600
_STALE_SECONDS = 900
_TERMINATED = 143


def worth_reading(entries: Sequence[Entry]) -> list[Entry]:
    """The pods whose records say something that the index does not. All went well with the others."""
    by_age = sorted(entries, key=lambda each: (rank_order(each.rank), -each.started_at))
    last_rank = [each for each in by_age if each.rank == by_age[-1].rank][:1]
    stepping = [each for each in by_age if index.STEPS in each.flags]
    speakers = [each for each in stepping if each.rank == stepping[0].rank]
    failed = [each for each in entries if each.exit_code and index.STOPPED not in each.flags]
    causes, effects = (
        sorted(
            (each for each in failed if (index.EFFECT in each.flags) == wanted),
            key=lambda each: each.ended_at or 0,
        )
        for wanted in (False, True)
    )
    newest = {each.rank: each for each in reversed(by_age)}.values()
    chosen = [
        by_age[0],
        *(last_rank if last_rank[0].ended_at is None else ()),
        *speakers[:1],
        *speakers[-1:],
        *causes[:1],
        *[each for each in causes if each in newest][:1],
        *effects[:1],
        *effects[-1:],
        *(each for each in entries if each.ended_at is not None and index.WHOLE not in each.flags),
    ]
    return list(dict.fromkeys(chosen))


def summary_of(
    place: Place, records: Records, unread: Iterable[Entry], now: float, dead: Collection[str] = ()
) -> Summary:
    """`records` is not empty. The `unread` pods count with what their entries say."""
    model = max(records.values(), key=lambda each: each.started_at)
    stand_ins = {entry.own_folder: _stand_in(entry, model) for entry in unread}
    every = {**stand_ins, **records}
    heard_at = max(each.updated_at for each in every.values())
    patience = (
        _SILENCE_AFTER_AN_END_SECONDS if any(each.final for each in every.values()) else _SILENCE_SECONDS
    )
    starts = {
        str(each.identity.rank): each.started_at
        for each in sorted(every.values(), key=lambda each: each.started_at)
    }
    run = Run()
    for folder, record in every.items():
        is_gone = now - heard_at > patience or record.started_at < starts[str(record.identity.rank)]
        is_gone |= folder in records and record.identity.pod_uid in dead
        run.pods[folder] = _pod(folder, record, place, is_gone, now)
    summary = run.report(Moment(now, 0))
    assert summary
    if stand_ins:
        summary.notes.append(
            f"The sums are of {len(records):,} of {len(every):,} pods; `runtelemetry status` reads them all."
        )
    if summary.ended_at is None and now - heard_at > _STALE_SECONDS:
        summary.notes.append(f"The bucket last heard from it at {whole_second(heard_at):%Y-%m-%d %H:%M} UTC.")
    return summary


def _stand_in(entry: Entry, model: DeliveryRecord) -> DeliveryRecord:
    name = entry.own_folder.rpartition("/")[2]
    identity = replace(
        model.identity,
        rank=int(entry.rank) if entry.rank.isdecimal() else entry.rank,
        attempt=entry.attempt,
        pod=name.rpartition(".")[0] or name,
        node="",
        address="",
    )
    end = None
    if entry.ended_at is not None and entry.exit_code is not None:
        effect = Evidence("PeerLost", "", is_effect=True) if index.EFFECT in entry.flags else None
        end = TrainerExit(entry.exit_code, entry.ended_at, index.STOPPED in entry.flags, evidence=effect)
    return DeliveryRecord(
        RECORD_VERSION,
        identity,
        entry.started_at,
        entry.ended_at or entry.started_at,
        {},
        final=entry.ended_at is not None,
        trainer_exit=end,
        workload=model.workload,
        container=model.container,
    )


def _pod(folder: str, record: DeliveryRecord, place: Place, is_gone: bool, now: float) -> Pod:
    identity, end = record.identity, record.trainer_exit
    if end and end.code == _TERMINATED and record.workload is None:  # Release 0.1.0 did not say who ended it.
        end = replace(end, stopped=True)
    vitals = record.vitals
    if vitals and vitals.health != "Stalled" and now - record.updated_at > _STALE_SECONDS:
        vitals = replace(vitals, health=None)
    has_ended = record.final or is_gone
    last_end = record.earlier_exits[-1].at if record.earlier_exits else record.started_at
    return Pod(
        uid=folder,
        namespace=identity.namespace,
        name=identity.pod,
        created_at=record.started_at,
        labels={},
        owner="",
        resource=record.workload.labels.get(NAME_LABEL, "") if record.workload else "",
        settings=Settings(identity, (), container=record.container, workload=record.workload),
        admission=None,
        is_uninjected=False,
        place=place._replace(archive=join(place.location, folder, "console") if place.archive else ""),
        trainer=Trainer(
            running_since=None if end else last_end,
            stop=Stop(end.at, "stopped from outside") if end and end.stopped else None,
        ),
        ended_at=(end.at if end else record.updated_at) if has_ended else None,
        record=replace(record, trainer_exit=end, vitals=vitals),
        heard_at=now,
    )
