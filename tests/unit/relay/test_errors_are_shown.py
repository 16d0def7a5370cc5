"""Whatever is held back, warnings, errors and stacks are shown whole and in order."""

import io
import random
import string
from math import inf

import pytest
import yaml
from rich.console import Console

from runtelemetry.relay import limits
from testkit.fakes import console
from testkit.fakes.console import ERR, ERROR_LINES, STACKS, TRACEBACK, Run, chunked, flood

STRICT = {"steps": 100, "level": limits.WARNING, "progress_seconds": 30, "lines_per_second": 2}
LIMITS = (STRICT, {"progress_seconds": 30}, {"steps": 100}, {"lines_per_second": 5, "progress_seconds": inf})
PREFIXES = (
    *(b"", b"[rank12]: ", b"[default0]:", b"[1,0]<stderr>:", b" 3: ", b"worker-0: ", b"trainer-1  | "),
    *(b"\x1b[36m(RayTrainWorker pid=412, ip=10.0.0.7)\x1b[0m ", b"2027-01-02T11:00:00.123456789Z "),
)
NOISE = (
    *console.STEP_LINES,
    console.lightning,
    lambda step: console.keras(step, "2.3456"),
    console.ultralytics,
    lambda step: b"\rfetched %d of 900" % step,
    lambda step: b"reading shard %d\n" % step,
    lambda step: b"DEBUG batch %d\n" % step,
)


def random_prefix(generator):
    if generator.random() < 0.6:
        return generator.choice(PREFIXES)
    name = "".join(
        generator.choices(string.ascii_lowercase + string.digits + "-.", k=generator.randint(3, 20))
    )
    return generator.choice(["%s: ", "[%s] ", "<%s>", "%s| ", "(%s) ", "%s\t"]).encode() % name.encode()


def woven(generator):
    """Output, and the lines in it that must be shown. Noise breaks into stacks, as other ranks do."""
    parts, wanted, step = [], [], 0
    kinds = generator.sample(NOISE, generator.randint(1, 4))

    def noise(count):
        nonlocal step
        for _ in range(count):
            step += 1
            parts.append(generator.choice(kinds)(step % 300))

    for _ in range(12):
        noise(generator.randint(0, 200))
        prefix = random_prefix(generator)
        is_stack = generator.random() < 0.5
        for line in generator.choice(STACKS).splitlines() if is_stack else [generator.choice(ERROR_LINES)]:
            ending = generator.choice([b"\n"] * 5 + [b"\r\n", b"\r\r\n"])
            parts.append(prefix + line + ending)
            wanted += [prefix + line] if line else []
            noise(generator.choice([0, 0, 0, 1, 5, 15]))
    return b"".join(parts), wanted


def assert_in_order(wanted, shown):
    position = 0
    for line in wanted:
        position = shown.find(line, position)
        assert position >= 0, line
        position += len(line)


@pytest.mark.parametrize("pauses", [False, True])
def test_errors_woven_into_bars_steps_and_floods_behind_any_prefix_are_all_shown(pauses):
    for seed in range(300):
        generator = random.Random(seed)
        data, wanted = woven(generator)
        run = Run(**generator.choice(LIMITS))
        for chunk in chunked(data, [generator.randrange(len(data)) for _ in range(100)]):
            run.feed(chunk, seconds_each=generator.choice([0, 0.01, 0.3]) * pauses)
        print("seed", seed)
        assert_in_order(wanted, run.finish().out)


def test_the_weave_is_one_that_the_limits_bite():
    data, _ = woven(random.Random(0))
    assert len(Run(**STRICT).feed(data).finish().out) < len(data) / 4


@pytest.mark.parametrize("prefix", PREFIXES)
def test_each_error_line_is_known_by_itself(prefix):
    for line in ERROR_LINES:
        run = Run(**STRICT).feed(
            console.maxtext(1), console.hugging_face(1), flood(50), prefix + line + b"\n"
        )
        assert line in run.out


@pytest.mark.parametrize(
    "make", [*console.BARS, lambda step: b"\rfetched %d of 300" % step, lambda step: b"\r%d%%" % (step // 3)]
)
@pytest.mark.parametrize("form", [b"ERROR shard %d", b"shard %d went missing", b"\rshard %d went missing"])
def test_a_message_with_no_newline_between_two_frames_is_shown(make, form):
    messages = {step: form % step for step in range(10, 300, 10)}
    run = Run(progress_seconds=30).feed(*(make(step) + messages.get(step, b"") for step in range(1, 301)))
    assert_in_order([message.lstrip() for message in messages.values()], run.finish().out)
    assert run.out.count(b"\n") < 2 * len(messages) + 10


@pytest.mark.parametrize("lead", [b"", b" ", b"\r"])
def test_so_is_one_after_every_frame(lead):
    run = Run(progress_seconds=30).feed(
        *(console.lightning(n) + lead + b"lost peer %d" % n for n in range(50))
    )
    assert run.finish().out.count(b"lost peer") == 50


def test_a_second_process_that_prints_beside_a_bar_loses_nothing():
    generator, run = random.Random(0), Run(progress_seconds=30)
    for number in range(3000):
        for write in (b"worker says %d." % number, b"\n"):
            run.feed(write, *[console.lightning(number % 300)] * generator.choice([0, 0, 1, 2]))
    assert_in_order([b"worker says %d." % number for number in range(3000)], run.finish().out)


def test_lines_that_end_in_two_carriage_returns_are_lines():
    data = flood(100).replace(b"\n", b"\r\r\n")
    assert Run(progress_seconds=30).feed(*chunked(data, range(len(data)))).finish().out == data


def test_richs_boxed_traceback_is_whole():
    terminal = Console(file=io.StringIO(), force_terminal=True, width=100)
    try:
        yaml.safe_load("a: [b: {c")
    except yaml.YAMLError:
        terminal.print_exception(show_locals=True)
    printed = terminal.file.getvalue().encode()
    assert printed.count(b"\n") > 150
    assert printed in Run(**STRICT).feed(flood(100), printed, flood(100)).out


def test_a_rare_error_gets_through_a_flood_of_another():
    run = Run(lines_per_second=1).feed(b"ERROR slow read\n" * 5000, b"ERROR the disk is gone\n")
    assert run.out.endswith(b"the disk is gone\n")


def test_a_traceback_is_whole_after_an_indented_flood_has_used_up_the_budget():
    run = Run(lines_per_second=1).feed(STACKS[2], b"  row\n" * 9000, TRACEBACK)
    assert run.out.endswith(TRACEBACK)


def test_warnings_do_not_keep_an_old_stack_open():
    run = Run(level=limits.INFO).feed(TRACEBACK).feed(*[b"WARNING slow\n"] * 10, seconds_each=1)
    assert b"size" not in run.feed(b"DEBUG config:\n  size: 3\n").out


def test_a_long_message_is_whole_and_the_flood_around_it_is_still_held():
    message = b"".join(b"Buffer %d of %s\n" % (size, b"abc"[: size % 3 + 1]) for size in range(60))
    run = Run(lines_per_second=1).feed(flood(200), b"XlaRuntimeError: no room\n", message, flood(200))
    assert run.out == flood(1) + b"XlaRuntimeError: no room\n" + message


@pytest.mark.parametrize(
    "line",
    [
        b"step: 4  loss: 1.0Killed\n",
        b"step: 4  loss: 1.0free(): invalid pointer\n",
        b"failed to get device INFO\n",
        b"INFO   | ExceptionGroup: workers (1 sub-exception)\n",
    ],
)
def test_an_error_that_looks_like_a_step_or_a_low_level_is_shown(line):
    steps = b"".join(b"step: %d  loss: 1.0\n" % step for step in range(4))
    assert line in Run(steps=100, level=limits.WARNING).feed(steps, line, steps).out


def test_an_indented_line_shares_the_fate_of_its_own_ranks_line_alone():
    lines = b"[rank0]: INFO x\n", b"[rank0]:   detail\n", b"[rank1]:   accuracy 0.93\n"
    assert Run(level=limits.ERROR).feed(*lines).out == lines[2]


def test_a_metric_called_error_is_still_thinned():
    lines = [b"completed step: %d, error: 0.25, failed: 0\n" % step for step in range(50)]
    assert Run(steps=100).feed(*lines).out == lines[0]


def test_series_do_not_share_an_interval():
    run = Run(steps=100)
    for step in range(1, 1001):
        run.feed(b"teacher step: %d loss: 1.0\nstudent step: %d loss: 1.0\n" % (step, step))
        run.feed(b"eval step: %d loss: 1.0\n" % step * (step % 50 == 0))
    assert [run.out.count(label) for label in (b"teacher", b"student", b"eval")] == [10, 10, 20]


@pytest.mark.parametrize("error", [TRACEBACK, b"no data set was given\n", STACKS[2]])
@pytest.mark.parametrize("ranks", [1, 60])
def test_a_failed_trainers_error_is_among_the_last_twenty_lines(error, ranks):
    run = Run(steps=100).feed(*(console.torchtitan(n, rank=rank) for n in range(90) for rank in range(ranks)))
    run.feed(error, stream=ERR).finish(failed=True)
    assert error.splitlines()[-1] in b"\n".join(run.err.splitlines()[-20:])


def test_so_is_a_plain_last_line_on_stdout():
    run = (
        Run(steps=100).feed(*map(console.maxtext, range(90)), b"no data set was given\n").finish(failed=True)
    )
    assert b"no data set was given" in b"\n".join(run.err.splitlines()[-20:])


def test_the_cause_is_repeated_although_a_launcher_and_other_ranks_went_on():
    run = Run(level=limits.INFO).feed(b"DEBUG x\n", TRACEBACK, stream=ERR)
    run.feed(*(b"[rank%d]: DistError: peer %d left\n" % (rank, rank) for rank in range(64)), stream=ERR)
    run.feed(flood(100), stream=ERR).finish(failed=True)
    assert b"RuntimeError: CUDA error" in b"\n".join(run.err.splitlines()[-20:])


def test_a_log_that_nothing_was_held_from_ends_as_the_trainer_ended_it():
    printed = TRACEBACK + flood(100)
    assert Run(steps=100).feed(printed, stream=ERR).finish(failed=True).err == printed
