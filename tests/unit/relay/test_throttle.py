from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtelemetry.relay import limits
from runtelemetry.relay.limits import Limits
from runtelemetry.relay.pieces import MAX_PIECE_BYTES
from runtelemetry.relay.shared import ALARM_BURST_LINES
from testkit.fakes import console
from testkit.fakes.console import BARS, ERR, OUT, STEP_LINES, TRACEBACK, Run, chunked, flood, whole

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def lines_of(make, steps):
    return b"".join(map(make, steps))


@pytest.mark.parametrize("make", STEP_LINES)
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_step_lines_are_thinned_to_the_first_every_hundredth_and_the_last(make, ending):
    run = Run(steps=100).feed(lines_of(make, range(1, 251)).replace(b"\n", ending)).finish()
    assert run.out == lines_of(make, [1, 101, 201, 250]).replace(b"\n", ending)


@pytest.mark.parametrize("make", STEP_LINES)
@pytest.mark.parametrize("value", ["nan", "inf"])
def test_the_turn_to_a_non_finite_loss_is_shown_once(make, value):
    run = Run(steps=100).feed(lines_of(make, range(1, 40)), *(make(step, value) for step in range(40, 60)))
    assert run.out == make(1) + make(40, value)


def test_a_framework_that_already_skips_steps_is_thinned_by_how_far_it_has_come():
    run = Run(steps=100).feed(lines_of(console.maxtext, range(7, 400, 30)))
    assert run.out == lines_of(console.maxtext, [7, 127, 247, 367])


def test_a_new_epoch_starts_the_count_again():
    run = Run(steps=100).feed(lines_of(console.composer, [*range(1, 50), *range(1, 50)]))
    assert run.out == lines_of(console.composer, [1, 1])


def test_each_rank_is_a_series_of_its_own():
    lines = {(step, rank): console.torchtitan(step, rank=rank) for step in range(150) for rank in (0, 1)}
    run = Run(steps=100).feed(*lines.values())
    assert run.out == b"".join(line for (step, _), line in lines.items() if step in (0, 100))


def test_an_interval_in_time():
    run = Run(seconds=30).feed(*map(console.maxtext, range(70)), seconds_each=1)
    assert run.out == lines_of(console.maxtext, [0, 30, 60])


def test_hugging_faces_lines_take_their_spacing_from_its_bar():
    run = Run(steps=100, progress_seconds=inf)
    for step in range(10, 301, 10):
        run.feed(b"\r %d%%|#   | %d/300 [00:12<00:18,  9.90it/s]\r" % (step // 3, step), b" ", stream=ERR)
        run.feed(console.hugging_face(step))
    assert run.out == lines_of(console.hugging_face, [10, 110, 210])


def test_lines_that_are_not_steps_are_never_thinned():
    others = (
        console.ORBAX + b"validate step: 5  loss: 2.0\n[Eval batch=1/10] Eval on data\n\t Eval loss: 1.0\n"
    )
    assert Run(steps=100).feed(console.composer(1), console.composer(2), others * 3).out.endswith(others * 3)


@pytest.mark.parametrize("make", BARS)
def test_a_bar_gives_a_whole_line_for_each_interval_and_its_last_frame(make):
    run = Run(progress_seconds=25).feed(*map(make, range(1, 301)), b"\n", seconds_each=0.25).finish()
    lines = run.out.splitlines(keepends=True)
    assert (lines[0], lines[-1], len(lines)) == (whole(make(1)), whole(make(300)), 4)
    assert b"\r" not in run.out


@pytest.mark.parametrize("make", BARS)
def test_never_shows_only_the_last_frame(make):
    run = Run(progress_seconds=inf).feed(*map(make, range(1, 301)), b"\ndone\n", seconds_each=10)
    assert run.out == whole(make(300)) + b"done\n"


@pytest.mark.parametrize("make", BARS)
def test_with_no_progress_interval_a_bar_follows_the_log_interval(make):
    run = Run(steps=100).feed(lines_of(make, range(1, 251))).finish()
    assert run.out == b"".join(whole(make(step)) for step in (1, 101, 201, 250))


@pytest.mark.parametrize("make", BARS)
def test_a_traceback_printed_straight_after_a_frame_is_whole(make):
    run = Run(progress_seconds=30, lines_per_second=1)
    run.feed(lines_of(make, range(1, 150)), TRACEBACK, lines_of(make, range(150, 301)), b"\n").finish()
    assert run.out == whole(make(1)) + TRACEBACK + whole(make(300))


def test_a_bar_that_turns_to_nan_is_shown():
    run = Run(progress_seconds=inf).feed(
        *(console.lightning(step, "nan" if step > 4 else "1.0") for step in range(9))
    )
    assert run.out == whole(console.lightning(5, "nan"))


def test_a_wiped_bar_leaves_no_carriage_return_behind():
    run = Run(progress_seconds=inf).feed(console.lightning(1), b"logged\n", b"\r\r    \rwritten\n")
    assert run.out == b"logged\nwritten\n"


def test_a_stalled_bar_shows_where_it_stands():
    run = Run(progress_seconds=30).feed(lines_of(console.lightning, range(1, 8))).wait(31).wait(31)
    assert run.out == whole(console.lightning(1)) + whole(console.lightning(7))


@pytest.mark.parametrize("form", [b"\rfetched %d of 99", b"fetched %d of 99\r"])
def test_a_hand_made_bar_is_collapsed_too(form):
    run = Run(progress_seconds=30).feed(*(form % number for number in range(100))).finish()
    assert run.out == b"fetched 0 of 99\nfetched 99 of 99\n"


@pytest.mark.parametrize(
    ("line", "level"),
    [
        (b"DEBUG:root:x", "DEBUG"),
        (b"2027-01-02 11:00:00,123 - trainer - INFO - no error was found", "INFO"),
        (b"I0102 11:00:00.123456 1403 train.py:1] x", "INFO"),
        (b"2027-01-02 11:00:00.123456: I tensorflow/core/util/port.cc:153] x", "INFO"),
        (b"\x1b[32m[INFO]\x1b[0m x", "INFO"),
        (b'{"level": "debug", "event": "x"}', "DEBUG"),
        (b"2027-01-02 11:00:00 [info     ] x", "INFO"),
        (b"host:12:34 [0] NCCL INFO Channel 00", "INFO"),
        (b"host:12:34 [0] NCCL WARN Cuda failure", "WARNING"),
        (b"[rank3]:[W102 11:00:00.1 socket.cpp:4] x", "WARNING"),
        (b"/app/a.py:3: UserWarning: x", "WARNING"),
        (b"E0102 11:00:00.123456 1403 train.py:1] x", "ERROR"),
        (b"RuntimeError: try again with DEBUG", "ERROR"),
        (b"Segmentation fault (core dumped)", "ERROR"),
        (b"NCCL_DEBUG=INFO", None),
        (b"usage: train.py [--debug]", None),
        (b"top1 error: 0.25 by default", None),
    ],
)
def test_levels(line, level):
    names = ["DEBUG", "INFO", "WARNING", "ERROR"]
    shown_at = [name for name in names if Run(level=getattr(limits, name)).feed(line + b"\n").out]
    assert shown_at == names[: names.index(level or "ERROR") + 1]
    gets_through_a_flood = line in Run(lines_per_second=1).feed(flood(5), line + b"\n").out
    assert gets_through_a_flood == (level in ("WARNING", "ERROR"))


def test_an_indented_line_shares_the_fate_of_the_line_above():
    warning = b"a.py:3: UserWarning: x\n  warnings.warn(x)\n"
    run = Run(level=limits.INFO, lines_per_second=1).feed(b"DEBUG config:\n  size: 3\n", flood(5), warning)
    assert run.out == flood(1) + warning


def test_the_rate_limit_refills_with_time_and_is_accounted_for():
    run = Run(lines_per_second=10).feed(flood(100), flood(100), seconds_each=0.5).wait(30)
    assert run.out == flood(10) + flood(5)
    assert run.err == b"[runtelemetry] held back 185 lines (185 over the rate limit)\n"


def test_the_last_line_survives_the_rate_limit():
    assert Run(lines_per_second=1).feed(flood(100), b"done").finish().out == flood(1) + b"done"


@pytest.mark.parametrize("prefix", [b"", b"[rank2]: ", b"\x1b[36m(RayTrainWorker pid=412)\x1b[0m "])
def test_a_traceback_gets_through_floods_of_every_kind_even_when_they_interleave(prefix):
    lines = [prefix + line for line in TRACEBACK.splitlines(keepends=True)]
    run = Run(lines_per_second=1, steps=100, level=limits.INFO)
    run.feed(flood(100), b"WARNING x\n" * 5000, b"ERROR x\n" * 5000)
    for step, line in enumerate(lines):
        run.feed(line, console.maxtext(step), b"INFO chatter\n" * 50)
    assert [line for line in run.out.splitlines(keepends=True) if line in lines] == lines
    assert run.out.count(b"WARNING x") == run.out.count(b"ERROR x") == ALARM_BURST_LINES
    assert b"chatter" not in run.out


def test_a_flood_of_tracebacks_is_bounded():
    assert Run(lines_per_second=1).feed(TRACEBACK * 5000).out.count(b"\n") < 6000


def test_a_failure_replays_the_last_fifty_held_lines_and_no_frames():
    run = Run(lines_per_second=1, progress_seconds=30)
    run.feed(flood(200), lines_of(console.lightning, range(99)), b"\n", TRACEBACK).finish(failed=True)
    replayed = [line for line in run.err.splitlines() if line.startswith(b"[runtelemetry] held back: ")]
    assert replayed == [b"[runtelemetry] held back: row %d" % number for number in range(150, 200)]


def test_success_replays_nothing():
    assert b"row" not in Run(lines_per_second=1).feed(flood(200)).finish().err


def test_a_prompt_is_shown_without_its_newline_and_nothing_breaks_into_it():
    run = Run(progress_seconds=30).feed(b"at 1\rat 2\rat 3\rContinue? ", stream=ERR)
    assert run.wait(1).wait(60).err == b"at 1\nat 3\nContinue? "
    run.feed(b"yes\n", stream=ERR).wait(1)
    assert run.err.startswith(b"at 1\nat 3\nContinue? yes\n[runtelemetry] held back 1 line ")


def test_a_step_line_cut_by_a_buffer_is_judged_whole():
    line = console.maxtext(2)
    run = Run(steps=100).feed(console.maxtext(1), line[:-20], line[-20:], seconds_each=5)
    assert run.out == console.maxtext(1)


def test_what_follows_a_wiped_bar_is_not_lost():
    run = Run(progress_seconds=inf).feed(console.lightning(1), b"\r    \x1b[A", TRACEBACK, seconds_each=5)
    assert run.out.endswith(TRACEBACK)


@pytest.mark.parametrize(("head", "shown"), [(b"INFO ", True), (b"DEBUG ", False)])
def test_a_line_past_the_limit_is_judged_by_its_head_and_never_held_in_memory(head, shown):
    run = Run(level=limits.INFO).feed(head)
    for _ in range(50):
        run.feed(b"x" * 50_000)
        assert len(run.throttle.unjudged(OUT)) <= MAX_PIECE_BYTES
    assert run.feed(b"\nnext\n").out == (head + b"x" * 2_500_000 + b"\n") * shown + b"next\n"


def test_limits_can_arrive_in_the_middle_of_a_line():
    run = Run().feed(b"DEBUG begun")
    run.throttle.set_limits(Limits(level=limits.INFO))
    assert run.feed(b" and ended\nDEBUG held\n").out == b"DEBUG begun and ended\n"


fragments = st.one_of(
    st.binary(max_size=20),
    st.sampled_from(
        [b"\r", b"\n", b"\r\n", b"  ", b"\x1b[A", b"DEBUG x", b"ERROR y", TRACEBACK, console.ORBAX]
    ),
    st.builds(lambda make, step: make(step), st.sampled_from(STEP_LINES + BARS), st.integers(0, 300)),
)
outputs = st.lists(fragments, max_size=30).map(b"".join)
cut_points = st.lists(st.integers(0, 10_000), max_size=12)


@seeded
@given(outputs, cut_points, st.sampled_from([{}, {"lines_per_second": 1e9}]), st.sampled_from([0, 1]))
def test_bytes_pass_unchanged_while_no_limit_bites(data, cuts, loose, seconds_each):
    run = Run(**loose).feed(*chunked(data, cuts), seconds_each=seconds_each).finish()
    assert (run.out, run.err) == (data, b"")


@seeded
@given(outputs, cut_points)
def test_the_result_does_not_depend_on_how_reads_fall(data, cuts):
    strict = {"steps": 50, "level": limits.INFO, "progress_seconds": 30, "lines_per_second": 5}
    at_once = Run(**strict).feed(*chunked(data, [])).finish(failed=True)
    assert Run(**strict).feed(*chunked(data, cuts)).finish(failed=True).shown == at_once.shown


@seeded
@given(
    st.lists(st.sampled_from([*STEP_LINES, flood, lambda _: b"DEBUG x\n", lambda _: TRACEBACK]), max_size=60)
)
def test_every_line_is_either_shown_or_counted(makers):
    data = b"".join(make(step) for step, make in enumerate(makers))
    run = Run(steps=10, level=limits.INFO, lines_per_second=20).feed(*chunked(data, [])).finish()
    held = int(run.err.split()[3]) if run.err else 0
    assert run.out.count(b"\n") + held == data.count(b"\n")
