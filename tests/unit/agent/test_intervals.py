import math
import struct
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.filters.events import thin_events
from runtelemetry.agent.filters.interval import Series, Thinner
from runtelemetry.contract.settings import Interval


def kept(interval, steps, not_finite=(), seconds_per_step=1):
    thinner = Thinner(interval)
    offers = (
        thinner.offer("loss", step, step * seconds_per_step, step not in not_finite, step) for step in steps
    )
    return [*(point for points in offers for point in points), *thinner.release()]


def test_by_advance_and_not_by_remainder():
    assert kept(Interval(steps=20), range(1, 62, 10)) == [1, 21, 41, 61]


def test_the_last_point_is_kept():
    assert kept(Interval(steps=10), range(15)) == [0, 10, 14]


def test_by_the_points_own_time():
    assert kept(Interval(seconds=30), range(8), seconds_per_step=10) == [0, 3, 6, 7]


def test_a_step_that_goes_back_starts_afresh():
    assert kept(Interval(steps=100), [0, 50, 60, 10, 20, 110]) == [0, 60, 10, 110]


def test_the_turn_to_nan_is_kept_but_a_run_of_them_is_thinned():
    assert kept(Interval(steps=100), range(50), not_finite=range(7, 50)) == [0, 7, 49]


@given(
    st.lists(st.integers(0, 500), min_size=1, unique=True).map(sorted), st.integers(0, 60), st.integers(0, 50)
)
def test_every_point_is_sent_or_counted_across_a_restart(steps, every, restart_at):
    thinner, sent, thinned = Thinner(Interval(steps=every)), [], 0
    for index, step in enumerate(steps):
        if index == restart_at:
            saved = msgspec.json.decode(msgspec.json.encode(thinner.series), type=dict[str, Series[int]])
            thinner = Thinner(Interval(steps=every), saved)
        sent += thinner.offer("loss", step, 0, True, step)
        thinned += thinner.take_thinned()
    assert all(later - earlier >= every for earlier, later in pairwise(sent))
    sent += thinner.release()
    assert (sent[0], sent[-1], len(sent) + thinned) == (steps[0], steps[-1], len(steps))
    assert thinner.release() == []


def event(step, tag="loss", **value):
    return Event(wall_time=step, step=step, summary={"value": [{"tag": tag, **value}]}).SerializeToString()


ENCODINGS = {
    "simple": lambda x: {"simple_value": x},
    "tensor": lambda x: {"tensor": {"dtype": types_pb2.DT_FLOAT, "float_val": [x]}},
    "packed": lambda x: {"tensor": {"dtype": types_pb2.DT_DOUBLE, "tensor_content": struct.pack("<d", x)}},
    "histogram": lambda x: {"histo": {"sum": x}},
}


@pytest.mark.parametrize("encoded", ENCODINGS.values(), ids=ENCODINGS)
def test_each_tag_is_thinned_on_its_own(encoded):
    def at(step, tag):
        return event(step, tag, **encoded(math.nan if (step, tag) == (5, "b") else 1))

    payloads = [at(step, tag) for step in range(6) for tag in "ab"]
    expected = [at(0, "a"), at(0, "b"), at(4, "a"), at(4, "b"), at(5, "b")]
    assert thin_events(Thinner(Interval(steps=4)), payloads) == expected


def test_what_is_not_a_per_step_metric_is_kept():
    others = [
        Event(file_version="brain.Event:2").SerializeToString(),
        event(1, "text", tensor={"dtype": types_pb2.DT_STRING, "string_val": [b"hello"]}),
        event(1, "image", image={"encoded_image_string": b"png"}),
        event(1, "hparams", metadata={"plugin_data": {"plugin_name": "hparams"}}, **ENCODINGS["tensor"](0)),
        b"\xff not an event",
    ]
    assert thin_events(Thinner(Interval(steps=100)), others * 3) == others * 3
