from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from runtelemetry.agent.pipeline.ledger import Ledger, omission
from runtelemetry.agent.pipeline.redaction import describe
from runtelemetry.agent.pipeline.state import FILE_NAME, VERSION, State
from runtelemetry.agent.process.stored_record import StoredRecord
from runtelemetry.contract.arithmetic import shortened_to
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import DeliveryRecord, Omission, SinkRecord
from runtelemetry.contract.settings import Identity, Settings, Storage
from testkit.pod import FakeClock

SINKS = ("events", "artifacts", "console", "vertex", "cloudLogging")


@settings(max_examples=40)
@given(st.sampled_from('a"\0語'), st.integers(0, 500), st.integers(0, 8))
def test_any_record_fits_a_termination_message_and_keeps_its_verdict(character, length, reasons):
    text, huge = character * length, 10**15
    losses = tuple(Omission(f"reason number {n}", huge, huge, (text,) * 5) for n in range(reasons))
    sink = SinkRecord(
        "ok", text, huge, huge, huge, huge, huge, 0, 0, (text,) * 5, 1.5, losses, losses, 9, text, (text,) * 8
    )
    record = DeliveryRecord(1, Identity("n", text, pod=text), 1.0, 2.0, dict.fromkeys(SINKS, sink), True)
    short = shortened_to(4096, record)
    assert len(msgspec.json.encode(short)) <= 4096
    assert [each.whole for each in short.sinks.values()] == [not reasons] * 5
    assert sum(each.bytes for each in short.sinks["vertex"].dropped) == huge * reasons


@pytest.mark.parametrize(
    "message",
    [
        "GET https://s3/b/k?X-Amz-Signature=hunter2hunter2&x=1",
        "X-Amz-Credential=hunter2hunter2/2027",
        "connecting to https://user:hunter2hunter2@store",
        "Authorization: Bearer ya29.hunter2hunter2",
        '{"access_token": "hunter2hunter2"}',
        "bad key -----BEGIN PRIVATE KEY-----\nhunter2hunter2",
        "Invalid header value b'from-the-environment\\n'",
    ],
)
def test_errors_hold_no_secret(message, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from-the-environment\n")
    described = describe(ValueError(message))
    assert "[redacted]" in described and "hunter2" not in described and "from-the" not in described


def test_errors_keep_what_helps(monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "/keys/sa.json")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "/var/run/token")
    message = "Unable to locate credentials: tried /keys/sa.json and /var/run/token"
    assert describe(OSError(message)) == f"OSError: {message}"


def test_a_file_name_that_is_not_unicode_can_be_reported_and_saved(tmp_path):
    state = State(tmp_path)
    ledger = Ledger("sink", state, FakeClock())
    ledger.book(lost=[omission(Reason.DAMAGED, "caf\udce9")])
    ledger.failed(OSError("caf\udce9"))
    state.table("names", int).put("caf\udce9", 1)
    state.save()
    assert msgspec.json.encode(ledger.record()).count(b"caf") == 2
    assert list(State(tmp_path).table("names", int).items()) == [("caf\udce9", 1)]


def test_bytes_that_nobody_accounts_for_keep_a_sink_from_being_whole(tmp_path):
    ledger = Ledger("sink", State(tmp_path), FakeClock())
    ledger.book(written=100, delivered=60, skipped=[omission(Reason.THINNED, size=30)])
    assert (ledger.record().whole, ledger.record().pending_bytes) == (False, 10)
    assert not ledger.totals.whole
    ledger.book(delivered=10)
    assert ledger.record().whole


def test_state_that_cannot_be_saved_or_read_stops_nothing(tmp_path):
    (tmp_path / FILE_NAME).write_text("what a power cut left" * 100)
    for folder in (tmp_path, tmp_path / FILE_NAME / "below a file"):
        table = State(folder).table("numbers", int)
        assert table.get("one") is None
        table.put("one", 1)
        assert list(table.items()) == [("one", 1)]


def test_the_state_of_a_later_release_is_not_misread(tmp_path):
    later = State(tmp_path)
    later.table("numbers", str).put("one", "of another shape")
    later.save()
    later.query(f"PRAGMA user_version = {VERSION + 1}")
    assert State(tmp_path).table("numbers", int).get("one") is None


def test_the_record_is_rewritten_rarely_and_a_change_during_a_pause_follows_it():
    clock, writes, day = FakeClock(), [], 86400
    record = DeliveryRecord(1, Identity("n", "r"), 0, 0, {"events": SinkRecord()})
    store = SimpleNamespace(put=lambda _, data: data and writes.append((now, record)))
    settings = Settings(record.identity, (), storage=Storage("s3://bucket", "{run_name}"))
    keeper = StoredRecord(settings, lambda: store, clock, lambda: record, lambda: False)
    due = None
    for now in range(0, 2 * day, 30):
        clock.sleep(30)
        if changed := 600 <= now < day:
            record = replace(record, sinks={"events": SinkRecord("ok", sent_items=now)})
        if changed or now < 600 or (due is not None and now >= due):
            pause = keeper.flush()
            due = pause and now + pause
    assert (
        [at for at, _ in writes[:2]] == [0, 600] and writes[-1][0] <= day + 3600 and 24 <= len(writes) <= 33
    )
    assert writes[-1][1] == record
    record = replace(record, final=True)
    keeper.flush()
    assert writes[-1][1].final
