import random

import pytest

from runtelemetry.relay import limits
from runtelemetry.relay.screen import CUT
from runtelemetry.relay.shared import ALARM_BURST_BYTES
from testkit.fakes.console import TRACEBACK, Run, chunked, flood

RATE = 64 * 1024


def in_reads(data):
    return [data[start : start + 65536] for start in range(0, len(data), 65536)]


@pytest.mark.parametrize("start", [b"", b"ERROR "])
def test_huge_lines_are_cut_and_counted_and_an_error_still_shows(start):
    lines = (start + b"x" * 10**6 + b"\n") * 8
    run = Run(lines_per_second=50, bytes_per_second=RATE).feed(*in_reads(lines), TRACEBACK).finish()
    assert RATE <= len(run.out) < RATE + 40_000
    assert run.out.startswith(start + b"xxx") and run.out.endswith(CUT + TRACEBACK)
    held = int(run.err.split(b" bytes over bytesPerSecond")[0].split()[-1])
    assert held == len(lines + TRACEBACK) - len(run.out.replace(CUT, b""))


def test_the_next_line_after_a_cut_one_is_whole():
    run = Run(bytes_per_second=RATE).feed(*in_reads(b"x" * 10**6)).wait(1).feed(b"xx\nnext\n")
    assert run.out == b"x" * RATE + CUT + b"next\n"


def test_output_within_the_limit_is_unchanged():
    assert Run(bytes_per_second=RATE).feed(*[flood(3000)] * 5, seconds_each=1).out == flood(3000) * 5


def test_no_output_gets_past_the_limit_and_the_reserve():
    kinds = [b"ERROR " + b"e" * 9000 + b"\n", b"t" * 200_000, b"\n", flood(300), TRACEBACK, b"at 1\r" * 900]
    for seed in range(20):
        chance = random.Random(seed)
        data = b"".join(chance.choices(kinds, k=40))
        chunks = chunked(data, [chance.randrange(len(data)) for _ in range(9)])
        run = Run(bytes_per_second=2000).feed(*chunks, seconds_each=1).finish()
        assert len(run.out) < 2 * 2000 * 12 + ALARM_BURST_BYTES


def test_a_live_limit_only_tightens():
    admitted = limits.admitted('{"bytesPerSecond": 500}')
    live = (b"{}", b'{"consoleBytesPerSecond": 100}', b'{"consoleBytesPerSecond": 900}')
    assert [limits.tightened(admitted, each).bytes_per_second for each in live] == [500, 100, 500]
