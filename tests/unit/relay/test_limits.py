from math import inf

import msgspec
import pytest

from runtelemetry.contract.checkin import LiveLimits
from runtelemetry.contract.settings import Console, Interval
from runtelemetry.relay import launch, limits


def admitted(**console):
    return limits.admitted(msgspec.json.encode(Console(**console)).decode())


def test_the_default_console_holds_nothing():
    assert admitted().hold_nothing


def test_every_field_of_the_contract_is_read():
    read = admitted(
        interval=Interval(5, 2.5),
        level="ERROR",
        progress_seconds=None,
        lines_per_second=7,
        step_pattern="(a)",
    )
    assert (read.steps, read.seconds, read.level) == (5, 2.5, limits.ERROR)
    assert (read.progress_seconds, read.lines_per_second, read.step_pattern) == (inf, 7, "(a)")


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        (LiveLimits(), (10, 0, 50)),
        (LiveLimits(console_interval=Interval(1), console_lines_per_second=500), (10, 0, 50)),
        (LiveLimits(console_interval=Interval(100, 3), console_lines_per_second=5), (100, 3, 5)),
    ],
)
def test_live_limits_only_tighten(live, expected):
    now = limits.tightened(admitted(interval=Interval(10), lines_per_second=50), msgspec.json.encode(live))
    assert (now.steps, now.seconds, now.lines_per_second) == expected


@pytest.mark.parametrize("text", [b"", b"[]", b"\xff", b'{"consoleInterval": {"steps": "x"}}', b"[" * 4000])
def test_other_content_is_refused(text):
    with pytest.raises(ValueError):
        limits.tightened(admitted(), text)


@pytest.mark.parametrize("command", [["python", "train.py"], ["torchrun", "--", "a", "--"], []])
def test_unwrap_undoes_wrap_and_leaves_other_commands_alone(command):
    assert launch.unwrap(launch.wrap(command, "{}", "/spool", "/runtime", archive=True)) == command
    assert launch.unwrap(launch.wrap_locally(command, "{}", "/spool")) == command
    assert launch.unwrap(command) == command


def test_the_kubelet_finds_nothing_to_expand_in_a_pattern():
    pattern = r"\$(\d+)$$"
    command = launch.wrap(
        [], msgspec.json.encode(Console(step_pattern=pattern)).decode(), "/spool", "/runtime"
    )
    assert "$" not in "".join(command)
    assert limits.admitted(command[command.index("/spool") - 1]).step_pattern == pattern
