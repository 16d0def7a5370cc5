import grpc
import pytest

from runtelemetry.agent.sinks.cloud_logging import sink
from runtelemetry.contract.checkin import LiveLimits, Rates, Reply


def numbered(numbers, **fields):
    return [{"n": number, **fields} for number in numbers]


def arrived(fake, query=""):
    return sorted(payload["n"] for payload in fake.payloads(query))


def test_a_replay_after_a_lost_reply_and_a_restart_is_known_for_a_duplicate(new_pod, fake):
    pod = new_pod()
    pod.write(numbered(range(5)))
    fake.lose_replies = 1
    assert pod.flush().state == "failing"
    pod.write(numbered([5]))  # so the file's own time has moved on
    pod.restart()

    assert pod.flush().whole
    assert (fake.received, arrived(fake)) == (11, list(range(6)))


@pytest.mark.parametrize("mapped", [True, False])
@pytest.mark.parametrize("bad", [{3, 17}, set(range(20))])
def test_only_the_entries_that_the_service_rejects_are_lost(new_pod, fake, mapped, bad):
    fake.map_when_partly_written = fake.map_when_nothing_written = mapped
    fake.also_invalid = lambda entry: "n" in entry.json_payload and entry.json_payload["n"] in bad
    pod = new_pod()
    pod.write(numbered(range(20)))
    record = pod.flush()

    assert arrived(fake) == sorted(set(range(20)) - bad)
    assert [(lost.reason, lost.count) for lost in record.dropped] == [("rejected", len(bad))]
    assert (record.sent_items, record.pending_items) == (20 - len(bad), 0)


@pytest.mark.parametrize("mapped", [True, False])
def test_a_wrong_project_is_not_blamed_on_the_entries(new_pod, fake, mapped):
    fake.map_when_nothing_written = mapped
    pod = new_pod(project="no/such")
    pod.write(numbered(range(20)))
    assert "check cloudLogging.project" in pod.flush().last_error

    record = pod.record()
    assert (record.pending_items, record.dropped, fake.writes) == (20, (), 2)


@pytest.mark.parametrize("code", [grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAVAILABLE])
def test_an_outage_drops_nothing_since_what_the_backlog_cannot_hold_stays_in_the_file(
    new_pod, fake, monkeypatch, code
):
    monkeypatch.setattr(sink, "MAX_BACKLOG_BYTES", 100_000)
    fake.refuse_with = code
    pod = new_pod()
    pod.write(numbered(range(5000)))
    for _ in range(6):
        assert code.name in pod.flush(30).last_error
    assert pod.record().pending_items < 2500
    fake.refuse_with = None

    assert pod.flush(30).whole
    assert arrived(fake) == list(range(5000))


def test_over_the_rate_limit_entries_wait_and_errors_go_first(new_pod, fake):
    pod = new_pod(entries_per_second=2)
    pod.write(numbered(range(100)) + numbered([100], level="error"))
    record = pod.flush()

    assert arrived(fake) == [*range(30), 100]  # a burst of 15 seconds, and one on credit
    assert (record.pending_items, record.dropped) == (70, ())
    pod.flush(5)
    assert len(fake.entries()) == pytest.approx(41, abs=1)
    for _ in range(5):
        record = pod.flush(15)
    assert record.whole and arrived(fake) == list(range(101))


@pytest.mark.parametrize(
    "reply",
    [
        Reply(lease=Rates(logging_bytes_per_minute=6000)),
        Reply(limits=LiveLimits(logging_bytes_per_second=100)),
    ],
)
def test_a_lease_or_a_live_limit_slows_a_running_sink_and_the_backlog_shows_as_demand(new_pod, fake, reply):
    pod = new_pod()
    pod.agent.apply(reply)
    pod.write(numbered(range(1000)))
    for _ in range(5):
        record = pod.flush(15)

    assert 6000 <= record.sent_bytes <= 7700
    assert pod.agent.allowance.demand().logging_bytes_per_minute >= 6000


def test_a_full_backlog_sheds_the_lowest_severity_first_and_counts_it(new_pod, fake, monkeypatch):
    monkeypatch.setattr(sink, "MAX_BACKLOG_BYTES", 60_000)
    fake.refuse_with = grpc.StatusCode.RESOURCE_EXHAUSTED
    pod = new_pod()
    pod.write(numbered(range(50), event_type="save") + numbered(range(50, 100), level="error"))
    pod.flush()
    pod.write(numbered(range(100, 2000)) + numbered(range(2000, 3000), level="debug"))
    assert pod.flush().pending_bytes <= 60_000
    fake.refuse_with = None
    record = pod.flush(60)

    kept = arrived(fake)
    assert kept == [*range(100), *range(2100 - len(kept), 2000)]
    assert [(lost.reason, lost.count) for lost in record.dropped] == [("backlog-full", 3000 - len(kept))]


def test_syncing_more_than_a_backlog_under_a_rate_limit_drops_nothing(new_pod, fake, monkeypatch):
    monkeypatch.setattr(sink, "MAX_BACKLOG_BYTES", 60_000)
    pod = new_pod(entries_per_second=20)
    pod.write(numbered(range(3000)))
    assert pod.end().pending_items
    for _ in range(10):
        record = pod.flush(15)

    assert record.whole and arrived(fake) == list(range(3000))


def test_five_minutes_over_quota_are_met_with_few_requests(new_pod, fake):
    fake.refuse_with = grpc.StatusCode.RESOURCE_EXHAUSTED
    pod = new_pod()
    for second in range(300):
        pod.write(numbered([second]))
        record = pod.flush(1)
    assert fake.writes <= 16
    assert record.state == "failing" and "RESOURCE_EXHAUSTED" in record.last_error
    fake.refuse_with = None

    assert pod.flush(60).whole
    assert arrived(fake) == list(range(300))


def test_a_damaged_backlog_is_replaced(new_pod, fake):
    pod = new_pod()
    pod.write(numbered([0]))
    pod.flush()
    (pod.agent.state.folder / "state.db").write_bytes(b"what a power cut left" * 100)
    for number in (1, 2):
        pod.restart()
        pod.write(numbered([number]))
        assert pod.flush().whole

    assert fake.received == 4  # the first entry twice, and no other


def test_a_full_disk_does_not_stop_the_entries(new_pod, fake, caplog):
    pod = new_pod()
    pod.write(numbered([0]))
    pod.flush()
    pod.agent.state.query("PRAGMA max_page_count = 1")  # This is SQLite's own way to a full disk.
    pod.write(numbered(range(1, 2000)))

    assert pod.flush().whole
    assert (fake.received, arrived(fake)) == (2000, list(range(2000)))
    assert "disk is full" in caplog.text
