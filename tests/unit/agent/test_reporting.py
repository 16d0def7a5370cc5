import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from runtelemetry.agent import bucket_record
from runtelemetry.agent.pipeline.redaction import describe
from runtelemetry.agent.shortening import shortened_to
from runtelemetry.agent.state import SavedState
from runtelemetry.agent.tally import Tally
from runtelemetry.contract.record import DeliveryRecord, Omission, SinkRecord
from runtelemetry.contract.settings import Identity, Settings, Storage
from testkit.fakes.agent import Surroundings

SINKS = ("events", "artifacts", "console", "vertex", "cloudLogging")


@settings(max_examples=40)
@given(st.sampled_from('a"\0語'), st.integers(0, 500), st.integers(0, 8))
def test_any_record_fits_a_termination_message_and_keeps_its_verdict(character, length, reasons):
    text, huge = character * length, 10**15
    losses = tuple(Omission(f"reason number {n}", huge, huge, (text,) * 5) for n in range(reasons))
    sink = SinkRecord(
        "ok", text, huge, huge, huge, 0, 0, (text,) * 5, 1.5, losses, losses, 9, text, (text,) * 8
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


def test_a_file_name_that_is_not_unicode_can_be_reported():
    tally = Tally()
    tally.dropped("damaged", "caf\udce9")
    tally.failed(OSError("caf\udce9"))
    assert msgspec.json.encode(tally.record()).count(b"caf") == 2


def test_state_that_cannot_be_saved_or_read_stops_nothing(tmp_path):
    (tmp_path / "cursor.json").write_text("{torn")
    assert SavedState(tmp_path).load("cursor", int) is None
    blocked = SavedState(tmp_path / "cursor.json")
    blocked.save("cursor", 1)
    assert blocked.load("cursor", int) is None


def test_the_record_is_rewritten_rarely_and_never_while_idle(tmp_path, monkeypatch):
    now, writes = 0, []
    storage = Storage(f"file://{tmp_path}/bucket", "pod")
    around = Surroundings(Settings(Identity("n", "r"), (), storage=storage), "events")
    record = DeliveryRecord(1, Identity("n", "r"), 0, 0, {"events": SinkRecord()})
    keeper = bucket_record.BucketRecord(around.context, storage, lambda: replace(record, updated_at=now))
    monkeypatch.setattr(bucket_record, "monotonic", lambda: now)
    monkeypatch.setattr(keeper._store, "put", lambda *_: writes.append(now))
    day = 86400
    for now in range(0, 2 * day, 30):
        if 600 <= now < day:
            record = replace(record, sinks={"events": SinkRecord("ok", sent_items=now)})
        keeper.flush()
    assert writes[0] == 600 and writes[-1] < day and 24 <= len(writes) <= 32
    record = replace(record, final=True)
    keeper.flush()
    assert writes[-1] == now
