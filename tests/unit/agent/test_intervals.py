import math
import struct
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.processors.interval import Held, Pace, Point, Series, Thinner
from runtelemetry.agent.processors.summaries import point_of
from runtelemetry.contract.settings import Interval


def offer(thinner, point, label):
    """The labels of the points that go out now."""
    first, holder = thinner.keeps(point)
    if holder:
        holder.held = Held(b"", label, 0, b"")
    return ([first.offset] if first else []) + ([] if holder else [label])


def thinned(interval, points):
    """The indexes of the points that are kept."""
    thinner = Thinner(interval, {}, Pace())
    sent = [label for index, point in enumerate(points) for label in offer(thinner, point, index)]
    return sent + [held.offset for held in thinner.release()]


def kept(interval, steps, not_finite=(), seconds_per_step=1):
    points = [Point("loss", step, step * seconds_per_step, step not in not_finite) for step in steps]
    return [points[index].step for index in thinned(interval, points)]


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
def test_a_restart_changes_nothing_that_is_kept(steps, every, restart_at):
    interval, sent = Interval(steps=every), []
    thinner = Thinner(interval, {}, Pace())
    for index, step in enumerate(steps):
        if index == restart_at:
            saved = msgspec.msgpack.decode(msgspec.msgpack.encode(thinner.series), type=dict[str, Series])
            thinner = Thinner(interval, saved, Pace())
        sent += offer(thinner, Point("loss", step, 0, True), step)
    assert all(later - earlier >= every for earlier, later in pairwise(sent))
    sent += [held.offset for held in thinner.release()]
    assert (sent[0], sent[-1], sent) == (steps[0], steps[-1], kept(interval, steps))
    assert thinner.release() == []


@pytest.mark.parametrize(("steps_per_epoch", "epochs_kept"), [(100, 30), (250, 30), (50, 16)])
def test_a_series_that_counts_epochs_is_thinned_by_the_densest_ones_steps(steps_per_epoch, epochs_kept):
    points = []
    for step in range(30 * steps_per_epoch):
        points.append(Point("loss", step, 0, True))
        if (step + 1) % steps_per_epoch == 0:
            points.append(Point("accuracy", step // steps_per_epoch, 0, True))
    names = [points[index].series for index in thinned(Interval(steps=100), points)]
    assert (names.count("accuracy"), names.count("loss")) == (epochs_kept, 30 * steps_per_epoch // 100 + 1)


def test_a_series_on_a_faster_axis_does_not_keep_its_equal_from_being_thinned():
    points = [
        Point(name, step * scale, step, True)
        for step in range(100)
        for name, scale in (("tokens", 4096), ("loss", 1))
    ]
    assert [points[index].step for index in thinned(Interval(steps=50), points) if index % 2] == [0, 50, 99]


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
    indexes = thinned(Interval(steps=4), [point_of(None, payload) for payload in payloads])
    assert [payloads[index] for index in indexes] == [*expected, at(5, "a")]


def test_what_is_not_a_per_step_metric_is_kept():
    others = [
        Event(file_version="brain.Event:2").SerializeToString(),
        event(1, "text", tensor={"dtype": types_pb2.DT_STRING, "string_val": [b"hello"]}),
        event(1, "image", image={"encoded_image_string": b"png"}),
        event(1, "hparams", metadata={"plugin_data": {"plugin_name": "hparams"}}, **ENCODINGS["tensor"](0)),
        b"\xff not an event",
    ]
    assert [point_of(None, payload) for payload in others] == [None] * len(others)
