"""Run folders that are laid out without an agent, for the commands that read them."""

from datetime import UTC, datetime

import msgspec
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.sources.records import frame
from runtelemetry.api.status import Summary
from runtelemetry.contract.record import RECORD_VERSION, DeliveryRecord
from runtelemetry.contract.settings import Identity

EVENTS = "events.out.tfevents.runtelemetry.0000000000000000"


def points(steps, tag="loss", value=None):
    """Framed records. Without a value, each point has its step."""
    events = [Event(wall_time=1_700_000_000.5 + step, step=step) for step in steps]
    for event in events:
        event.summary.value.add(tag=tag, simple_value=event.step if value is None else value)
    return b"".join(frame(event.SerializeToString()) for event in events)


def put_pod(store, folder, pod, started_at=1.0, rank=0, attempt=0, consoles=(), **fields):
    """A pod's record, and for each container in `consoles` the pieces of its archive."""
    identity = Identity("research", "llama", rank=rank, attempt=attempt, pod=pod)
    record = DeliveryRecord(RECORD_VERSION, identity, started_at, started_at, **{"sinks": {}} | fields)
    own = f"{folder}/_runtelemetry/{pod}".lstrip("/")
    store.put(f"{own}/record.json", msgspec.json.encode(record))
    for container, pieces in dict(consoles).items():
        for number, piece in enumerate(pieces):
            store.put(f"{own}/console/{container}/{number:010d}.log", piece)


def summary(store, name="llama", **fields):
    """A run that the lookup might find."""
    now = datetime.now(UTC)
    usual = {"namespace": "research", "state": "Running", "delivery": "Running", "location": store.url()}
    return Summary(name=name, started_at=now, last_pod_created_at=now, **usual | fields)
