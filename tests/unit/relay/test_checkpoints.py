import json

import pytest

from runtelemetry.relay.checkpoints import MAX_RECORD_BYTES, records
from testkit.fakes.console import ORBAX, lightning

RECORD = {
    "step": 10,
    "event_type": "save",
    "directory": "/ckpt/{a}",
    "reached_preemption": False,
    "preemption_received_at": None,
    "checkpoint_manager_blocking_duration_secs": 0.25,
}


@pytest.mark.parametrize(
    "line",
    [
        ORBAX,
        ORBAX.replace(b"\n", b"\r\n"),
        ORBAX.rstrip(),
        lightning(3) + b"INFO:absl:" + ORBAX.partition(b"] ")[2],
        ORBAX.replace(b": 10,", b": np.int64(10),"),
        ORBAX.replace(b": 10,", b": Array(10, dtype=int32, weak_type=True),"),
    ],
)
def test_a_record_becomes_json(line):
    assert [json.loads(record) for record in records(b"{'step': 1}\n" + ORBAX + line)] == [RECORD, RECORD]


@pytest.mark.parametrize(
    "value", [b"open('x')", b"{1, 2}", b"1e999", b"[" * 999, b"'%s'" % (b"x" * MAX_RECORD_BYTES)]
)
def test_an_unreadable_record_is_reported_and_costs_no_other(value):
    first, second = records(ORBAX.replace(b"0.25", value) + ORBAX)
    assert (first, json.loads(second)) == (None, RECORD)


def test_a_mere_mention_is_not_a_record():
    assert records(b"filtering on 'event_type': 'save'\n") == []
