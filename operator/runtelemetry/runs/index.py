"""The index of a run's folder: an empty object for each pod's start, and another for its end.

Their names hold what it takes to tell which pods matter. So one listing and a few records make a summary,
however many ranks there are, and no two pods ever write to one name.

    RUN_FOLDER/_runtelemetry/index/POD_FOLDER/POD.UID/RUN,RANK,ATTEMPT,STARTED[,ENDED,EXIT_CODE,FLAGS]
"""

from posixpath import join, relpath
from typing import NamedTuple
from urllib.parse import quote, unquote

from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Storage
from runtelemetry.stores import layout

# The flags are these letters.
WHOLE, STOPPED, EFFECT, STEPS = "w", "s", "e", "p"


class Entry(NamedTuple):
    own_folder: str  # Where the pod's record is, below the run's folder.
    run: str  # Several runs may share a folder, if `storage.path` does not tell them apart.
    rank: str
    attempt: int
    started_at: float
    ended_at: float | None = None
    exit_code: int | None = None
    flags: str = ""


def key_of(storage: Storage, record: DeliveryRecord) -> str:
    identity, ended = record.identity, record.trainer_exit
    run_folder = layout.run_folder(storage, identity)
    own = relpath(f"/{layout.own_folder(storage, identity)}", f"/{run_folder}")
    pod_folder, _, pod = own.rpartition(f"{layout.OURS}/")
    run = layout.digest(repr((identity.namespace, identity.run_name, identity.run_id)))[:8]
    fields = [
        run,
        layout.not_events(quote(str(identity.rank), safe="")),
        identity.attempt,
        f"{record.started_at:.3f}",
    ]
    if record.final:
        flags = {
            WHOLE: all(sink.whole for sink in record.sinks.values()),
            STOPPED: ended and ended.stopped,
            EFFECT: ended and ended.evidence and ended.evidence.is_effect,
            STEPS: record.vitals and record.vitals.step is not None,
        }
        # Not the record's own time, or each repeat of a `sync` would leave another name.
        at = ended.at if ended else record.started_at
        fields += [
            f"{at:.3f}",
            ended.code if ended else "",
            "".join(flag for flag, is_so in flags.items() if is_so),
        ]
    return join(run_folder, layout.INDEX, pod_folder, pod, ",".join(map(str, fields)))


def entry_at(name: str) -> Entry | None:
    """`name` is a key below the index. A later release may add fields."""
    folder, _, leaf = name.rpartition("/")
    pod_folder, _, pod = folder.rpartition("/")
    try:
        run, rank, attempt, started, *end = leaf.split(",")
        entry = Entry(join(pod_folder, layout.OURS, pod), run, unquote(rank), int(attempt), float(started))
        if end:
            entry = entry._replace(
                ended_at=float(end[0]), exit_code=int(end[1]) if end[1] else None, flags=end[2]
            )
    except (ValueError, IndexError):
        return None
    return entry if all(0 <= at < 2**33 for at in (entry.started_at, entry.ended_at or 0)) else None
