import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.record_writer import RecordWriter

from runtelemetry.agent.pipeline.position import START, continues
from runtelemetry.agent.sources.events import CHUNK_BYTES, highest_step
from runtelemetry.agent.sources.records import MAX_RECORD_BYTES, frame, parse
from testkit.event_files import header, point
from testkit.reading import Ranges, lost_bytes, records_of

payload_lists = st.lists(st.binary(min_size=1, max_size=300), min_size=1, max_size=12)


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
    first = Ranges(whole[: data.draw(st.integers(0, len(whole)))]).chunks()
    second = Ranges(whole).chunks(first[-1].end if first else START)
    assert records_of(first + second) == payloads


@given(payload_lists, st.data())
def test_a_flipped_bit_costs_only_its_own_record(payloads, data):
    victim = data.draw(st.integers(0, len(payloads) - 1))
    records = [bytearray(frame(payload)) for payload in [*payloads, b"last"]]
    records[victim][data.draw(st.integers(0, len(records[victim]) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    found = Ranges(b"".join(records)).chunks()
    assert records_of(found) == [*payloads[:victim], *payloads[victim + 1 :], b"last"]
    assert lost_bytes(found) == len(records[victim])


@pytest.mark.parametrize("length", [1, 255, 256, 65536])
@pytest.mark.parametrize("hole", [1, 244, 250, 256, 257, 5000])
def test_the_record_after_a_hole_is_found(hole, length):
    assert records_of(Ranges(bytes(hole) + frame(b"x" * length)).chunks()) == [b"x" * length]


def test_a_record_larger_than_a_batch_arrives():
    large = b"x" * (3 * CHUNK_BYTES)
    assert records_of(Ranges(frame(b"a") + frame(large) + frame(b"b")).chunks()) == [b"a", large, b"b"]


def test_a_record_past_the_limit_is_stepped_over_unread():
    oversized = frame(bytes(MAX_RECORD_BYTES + 1))
    file = Ranges(frame(b"a") + oversized + frame(b"b"))
    found = file.chunks()
    assert records_of(found) == [b"a", b"b"]
    assert (found[1].lost[0].reason, lost_bytes(found)) == ("oversized", len(oversized))
    assert file.bytes_read < 3 * CHUNK_BYTES


def test_a_file_riddled_with_damage_is_not_read_over_and_over():
    file = Ranges(b"".join(point(step, bulk=100) + b"?" for step in range(5000)))
    assert len(records_of(file.chunks())) == 5000
    assert file.bytes_read < 15 * len(file.data)


@given(st.integers(1, 7))
def test_reading_can_go_on_from_the_end_of_any_chunk(room):
    file = Ranges(header() + b"".join(map(point, range(5))))
    first, *rest = file.chunks(room=room)
    assert len(first.records) == min(room, 6) and continues(file, first.end, thorough=True)
    assert records_of(file.chunks(first.end)) == records_of(rest)


@given(st.lists(st.integers(1, 2**40), min_size=1))
def test_the_highest_step_is_found_in_any_order(steps):
    assert highest_step(parse(header() + b"".join(map(point, steps))).payloads) == max(steps)
