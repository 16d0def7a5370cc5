"""The agent's threads, with the real sinks or with sinks that misbehave to order."""

import threading

import msgspec
import pytest

from runtelemetry.agent.discovery.scan import Scan
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.process import agent as agent_module
from runtelemetry.agent.process import worker
from runtelemetry.agent.process.registry import SINKS, SinkType
from runtelemetry.backoff import Backoff
from runtelemetry.contract.record import DeliveryRecord
from testkit import wait_for
from testkit.event_files import NAME, TensorBoard, header, point, write


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(worker, "RETRY", Backoff(0.01, 0.05))


class Scripted:
    """Sends every file, after `before` has had the chance to raise or hang."""

    def __init__(self, context, before):
        self.context, self.before = context, before

    def flush(self):
        for entry, file in self.context.queue.waiting():
            self.before()
            self.context.ledger.sent(1, entry.unsent)
            self.context.ledger.book(delivered=entry.unsent)
            self.context.queue.advance(entry, Position(entry.size))
            self.context.queue.done(entry, file)


def with_scripted(name, before):
    return {
        **SINKS,
        name: SinkType(lambda _: True, SINKS[name].takes, lambda context: Scripted(context, before)),
    }


def stored_record(tmp_path):
    path = tmp_path / "bucket/rank-0/_runtelemetry/pod.uid/record.json"
    return msgspec.json.decode(path.read_bytes(), type=DeliveryRecord)


def test_a_failing_sink_shows_it_holds_up_no_other_and_recovers(start, settings_with, watched):
    mended = threading.Event()

    def refuse():
        if not mended.is_set():
            raise ConnectionError("refused: token=hunter2")

    write(watched / NAME, header(), point(1))
    agent = start(settings_with(), sink_types=with_scripted("vertex", refuse))
    wait_for(
        lambda: agent.record().sinks["vertex"].errors >= 3 and agent.record().sinks["events"].state == "ok"
    )
    failing = agent.record().sinks["vertex"]
    assert (failing.state, failing.pending_examples) == ("failing", (NAME,))
    assert failing.last_error == "ConnectionError: refused: token=[redacted]"
    mended.set()
    wait_for(lambda: agent.record().sinks["vertex"].state == "ok")
    assert all(sink.whole for sink in agent.drain().sinks.values())


def test_a_sink_that_cannot_be_built_is_tried_again(start, settings_with, watched):
    attempts = []

    def create(context):
        attempts.append(1)
        if len(attempts) < 3:
            raise ImportError("not yet")
        return SINKS["events"].create(context)

    write(watched / NAME, header(), point(1))
    agent = start(settings_with(), sink_types={"events": SINKS["events"]._replace(create=create)})
    events = agent.drain().sinks["events"]
    assert (events.state, events.errors, events.last_step) == ("ok", 2, 1)


def test_health_waits_for_acknowledged_data_however_late(start, settings_with, watched, tmp_path):
    agent = start(settings_with())
    wait_for(lambda: agent.record().sinks["events"].location)
    wait_for(lambda: stored_record(tmp_path), ignoring=FileNotFoundError)
    assert agent.record().sinks["events"].state == "waiting"
    write(watched / NAME, header(), point(7))
    wait_for(lambda: stored_record(tmp_path).sinks["events"].state == "ok", ignoring=FileNotFoundError)
    assert not stored_record(tmp_path).final


def test_the_last_flush_sends_what_no_scan_has_seen(start, settings_with, watched, tmp_path):
    agent = start(settings_with(flush_seconds=3600))
    wait_for(lambda: agent.record().sinks["events"].location)
    write(watched / NAME, header(), point(1), point(2))
    write(watched / "trace.json", b"{}")
    record = agent.drain()
    assert record.final and not record.wrote_nothing
    assert TensorBoard(record.sinks["events"].location).steps() == [1, 2]
    assert (tmp_path / "bucket/rank-0/trace.json").read_bytes() == b"{}"
    assert stored_record(tmp_path).sinks == record.sinks


def test_a_kill_during_a_stuck_upload_would_leave_the_truth(start, settings_with, watched, tmp_path):
    unstuck, reports = threading.Event(), []
    agent = start(settings_with(flush_seconds=3600), sink_types=with_scripted("artifacts", unstuck.wait))
    write(watched / NAME, header(), point(1))
    write(watched / "trace.json", b"{}")
    draining = threading.Thread(target=agent.drain, args=(reports.append,))
    draining.start()

    def truthful(record):
        missing = record.sinks["artifacts"].pending_examples
        return record.final and record.sinks["events"].whole and missing == ("trace.json",)

    wait_for(
        lambda: truthful(stored_record(tmp_path)) and truthful(reports[-1]), ignoring=(OSError, IndexError)
    )
    unstuck.set()
    draining.join()
    assert stored_record(tmp_path).sinks["artifacts"].whole and reports[-1].sinks["artifacts"].whole


@pytest.mark.parametrize("limit", ["grace", "failing", "silent"])
def test_the_last_flush_ends_and_says_what_is_missing(start, settings_with, watched, monkeypatch, limit):
    over = threading.Event()

    def misbehave():
        if limit != "failing":
            over.wait()
        raise ConnectionError

    for name in ("failing", "silent"):
        monkeypatch.setattr(agent_module, f"{name.upper()}_PATIENCE_SECONDS", 0.2 if name == limit else 3600)
    write(watched / NAME, header())
    settings = settings_with(storage=None, grace_seconds=0.2 if limit == "grace" else 3600)
    agent = start(settings, sink_types=with_scripted("vertex", misbehave))
    wait_for(lambda: agent.record().sinks["vertex"].pending_items)
    assert agent.drain().sinks["vertex"].pending_bytes == len(header())
    over.set()


def test_a_scan_that_fails_is_not_taken_for_an_empty_folder(start, settings_with, monkeypatch):
    monkeypatch.setattr(Scan, "update", lambda *_, **__: 1 / 0)
    artifacts = start(settings_with()).drain().sinks["artifacts"]
    assert not artifacts.whole and "ZeroDivisionError" in artifacts.last_error


def test_a_run_that_wrote_nothing_gets_a_hint(start, settings_with, watched, tmp_path):
    start(settings_with()).drain()
    record = stored_record(tmp_path)
    assert record.wrote_nothing and str(watched) in record.notes[0] and "RUNTELEMETRY_DIR" in record.notes[0]


def test_counts_outlive_a_restart(start, settings_with, watched):
    write(watched / NAME, header(), b"damage", point(1))
    first = start(settings_with()).drain()
    write(watched / NAME, point(2))
    second = start(settings_with()).drain()
    events = second.sinks["events"]
    assert (events.sent_items, events.dropped[0].bytes, second.started_at) == (3, 6, first.started_at)
