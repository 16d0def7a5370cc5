import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.record_writer import RecordWriter

from runtelemetry.agent.sources import event_reader
from runtelemetry.agent.sources.event_reader import Cursor, cursor_after, stretches
from runtelemetry.agent.sources.records import MAX_RECORD_BYTES, frame, parse
from testkit.event_files import header, point

payload_lists = st.lists(st.binary(min_size=1, max_size=300), min_size=1, max_size=12)


class Ranges:
    """Stands in for a bucket, which refuses an empty range or one past the end."""

    def __init__(self, data):
        self.data, self.bytes_read = data, 0

    def __call__(self, offset, length):
        assert length > 0 and offset >= 0 and offset + length <= len(self.data)
        self.bytes_read += length
        return self.data[offset : offset + length]

    def stretches(self, cursor=None):
        return list(stretches(self, len(self.data), cursor or Cursor(), skip_damage=True))


def payloads_of(found):
    return [payload for stretch in found for payload in stretch.payloads]


def test_framing_is_a_real_writers(tmp_path):
    payloads = [b"", b"one", bytes(range(256))]
    writer = RecordWriter(str(tmp_path / "records"))
    for payload in payloads:
        writer.write(payload)
    writer.close()
    written = (tmp_path / "records").read_bytes()
    assert b"".join(map(frame, payloads)) == written
    assert parse(written) == (payloads, len(written), None, 0)


@given(payload_lists, st.data())
def test_a_file_read_in_two_goes_gives_each_record_once(payloads, data):
    whole = b"".join(map(frame, payloads))
    first = Ranges(whole[: data.draw(st.integers(0, len(whole)))]).stretches()
    second = Ranges(whole).stretches(first[-1].cursor if first else None)
    assert payloads_of(first + second) == payloads


@given(payload_lists, st.data())
def test_a_flipped_bit_costs_only_its_own_record(payloads, data):
    victim = data.draw(st.integers(0, len(payloads) - 1))
    records = [bytearray(frame(payload)) for payload in [*payloads, b"last"]]
    records[victim][data.draw(st.integers(0, len(records[victim]) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    found = Ranges(b"".join(records)).stretches()
    assert payloads_of(found) == [*payloads[:victim], *payloads[victim + 1 :], b"last"]
    assert sum(stretch.lost_bytes for stretch in found) == len(records[victim])


@pytest.mark.parametrize("length", [1, 255, 256, 65536])
@pytest.mark.parametrize("hole", [1, 244, 250, 256, 257, 5000])
def test_the_record_after_a_hole_is_found(hole, length):
    assert payloads_of(Ranges(bytes(hole) + frame(b"x" * length)).stretches()) == [b"x" * length]


def test_a_record_larger_than_a_batch_arrives():
    large = b"x" * (3 * event_reader.BATCH_BYTES)
    assert payloads_of(Ranges(frame(b"a") + frame(large) + frame(b"b")).stretches()) == [b"a", large, b"b"]


def test_a_record_past_the_limit_is_stepped_over_unread():
    oversized = frame(bytes(MAX_RECORD_BYTES + 1))
    file = Ranges(frame(b"a") + oversized + frame(b"b"))
    found = file.stretches()
    assert payloads_of(found) == [b"a", b"b"]
    assert (found[1].lost_reason, found[1].lost_bytes) == ("oversized", len(oversized))
    assert file.bytes_read < 3 * event_reader.BATCH_BYTES


def test_a_file_riddled_with_damage_is_not_read_over_and_over():
    file = Ranges(b"".join(point(step, bulk=100) + b"?" for step in range(5000)))
    assert len(payloads_of(file.stretches())) == 5000
    assert file.bytes_read < 15 * len(file.data)


def test_a_cursor_can_stand_inside_a_stretch():
    file = Ranges(header() + b"".join(map(point, range(5))))
    (stretch,) = file.stretches()
    assert payloads_of(file.stretches(cursor_after(stretch, 2))) == stretch.payloads[2:]
