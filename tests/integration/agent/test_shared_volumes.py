"""Several agents on one folder and one store, as pods on a shared volume."""

import socket

import pytest

from runtelemetry.agent.pipeline.runner import Runner
from runtelemetry.agent.process.registry import SINKS, SinkType
from runtelemetry.agent.sources.events import EventSource
from runtelemetry.contract.settings import Identity
from runtelemetry.errors import ServiceError
from runtelemetry.stores.folder import FolderStore
from testkit import wait_for
from testkit.event_files import TensorBoard, header, point, write
from testkit.pod import Receiver


@pytest.fixture
def received():
    return []


@pytest.fixture
def pod(start, settings_with, watched, monkeypatch, received):
    """Besides the bucket, each pod has a sink that keeps its positions only in the pod, as Vertex does."""

    def forgetful(context):
        return Runner(context, EventSource(), Receiver(received))

    def pod(rank, host=None, attempt="a", world_size=3, **changes):
        name = f"run-{rank}-{attempt}"
        monkeypatch.setattr(socket, "gethostname", lambda: host or f"run-{rank}")
        identity = Identity("team", "run", rank, world_size, kind="Job", pod=name, pod_uid=name[::-1])
        sinks = {**SINKS, "vertex": SinkType(lambda _: True, SINKS["vertex"].takes, forgetful)}
        return start(
            settings_with(identity=identity, shared_paths=(str(watched),), **changes), sink_types=sinks
        )

    return pod


@pytest.fixture
def events(watched):
    return lambda host, at=0: watched / f"events.out.tfevents.17000000{at:02}.{host}.1.0"


@pytest.fixture
def curves(tmp_path):
    def read():
        found = {path.name: TensorBoard(str(path)).steps() for path in (tmp_path / "bucket").glob("rank-*")}
        return {rank: steps for rank, steps in found.items() if steps}

    return read


def left_to_others(agent):
    skipped = agent.record().sinks["artifacts"].skipped
    return sum(each.count for each in skipped if each.reason == "left to another pod")


def test_each_file_arrives_once_under_the_rank_that_wrote_it(
    pod, events, curves, watched, tmp_path, received
):
    agents = [pod(rank) for rank in (0, 1, 10)]
    for rank in (0, 1, 10):
        write(events(f"run-{rank}"), header(rank), point(rank))
    write(events("elsewhere"), header(50), point(50))
    write(watched / "trace.json", b"{}")
    records = [agent.drain() for agent in agents]
    assert {rank: sorted(steps) for rank, steps in curves().items()} == {
        "rank-0": [0, 50],
        "rank-1": [1],
        "rank-10": [10],
    }
    assert len(received) == len(set(received)) == 8
    assert len(list(tmp_path.glob("bucket/*/trace.json"))) == 1
    assert all(sink.whole for record in records for sink in record.sinks.values())
    assert left_to_others(agents[1]) >= 3


def test_pods_that_share_a_nodes_name_are_settled_by_claims(pod, events, curves):
    agents = [pod(rank, host="node-a") for rank in range(3)]
    write(events("node-a"), header(), point(1))
    wait_for(lambda: sum(map(left_to_others, agents)) == 2)
    write(events("node-a"), point(2))
    for agent in agents:
        agent.drain()
    assert list(curves().values()) == [[1, 2]]


def test_a_file_that_outlives_its_sender_is_taken_over(pod, events, curves, received):
    write(events("node-a"), header(), point(1))
    early = pod(0, host="node-a")
    wait_for(lambda: received)
    late = pod(1, host="node-a")
    wait_for(lambda: left_to_others(late))
    early.drain()
    write(events("node-a"), point(2))
    late.drain()
    assert curves() == {"rank-0": [1], "rank-1": [2]}
    assert len(received) == 3


@pytest.mark.parametrize("world_size", [1, 3])
def test_a_replacement_carries_on_in_every_sink(pod, events, curves, received, world_size):
    write(events("run-0"), header(), point(1))
    pod(0, world_size=world_size).drain()
    write(events("run-0"), point(2))
    write(events("run-0", at=9), header(9), point(20))
    pod(0, attempt="b", world_size=world_size).drain()
    assert sorted(curves()["rank-0"]) == [1, 2, 20]
    assert len(received) == 5


def test_a_replaced_file_inherits_no_offset(pod, events, received):
    write(events("run-0"), header(), point(1))
    pod(0).drain()
    events("run-0").write_bytes(header(5) + point(7) + point(8))
    pod(0, attempt="b").drain()
    assert len(received) == 5


def test_with_no_store_names_decide_and_the_rest_is_reported(pod, events, received):
    for at, host in enumerate(("node-a", "node-b", "node-c")):
        write(events(host), header(at))
    records = [pod(rank, host, storage=None).drain() for rank, host in enumerate(("node-a", "node-b"))]
    assert len(received) == 2
    assert all(events("node-c").name in record.sinks["vertex"].skipped[0].examples for record in records)


def test_other_sinks_do_not_wait_for_the_store(pod, events, curves, received, monkeypatch):
    def refuse(*_, **__):
        raise ServiceError("unreachable")

    write(events("node-a"), header(), point(1))
    with monkeypatch.context() as outage:
        outage.setattr(FolderStore, "put", refuse)
        agent = pod(0, host="node-a")
        wait_for(lambda: len(received) == 2 and agent.record().sinks["artifacts"].state == "failing")
    assert all(sink.whole for sink in agent.drain().sinks.values())
    assert (curves(), len(received)) == ({"rank-0": [1]}, 2)
