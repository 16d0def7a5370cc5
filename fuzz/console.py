"""Any bytes through the console's throttle and the checkpoint finder."""

import json
from math import inf

from runtelemetry.relay import checkpoints
from runtelemetry.relay.limits import INFO, Limits
from runtelemetry.relay.throttle import Throttle
from testkit.fakes import console

SEEDS = [
    *(b"".join(make(step) for step in (1, 2, 300)) for make in console.STEP_LINES + console.BARS),
    console.lightning(1) + b"\n" + console.lightning(2, "nan") + b"\x1b[A" + console.TRACEBACK,
    console.composer(1) + console.composer(2, "nan") + b"DEBUG x\n  y\nWARNING z\r\n",
    console.ORBAX,
    *console.STACKS,
    b"\n".join(console.ERROR_LINES),
    console.ultralytics(1) + console.ultralytics(2) + b"at 1\rat 2\r\r\n",
    b"head\nrow 1\r\x1b[2K\x1b[1A\x1b[2K" * 4,
]

_STRICT = (
    Limits(steps=10, level=INFO, progress_seconds=30, lines_per_second=3),
    Limits(steps=10, seconds=2),
    Limits(progress_seconds=inf),
    Limits(lines_per_second=0.5),
)
_ALARM = b"\n\nERROR the end\n"


def shown(limits, data, size, seconds_each):
    throttle = Throttle(limits, 0)
    output, now = [], 0
    for start in range(0, len(data), size):
        output.append(throttle.feed(0, data[start : start + size], now))
        now += seconds_each
        output.append(throttle.tick(now)[0])
    return b"".join([*output, throttle.finish(now, failed=True)[0]])


def check(data):
    size = 1 + len(data) // 7
    strict = _STRICT[len(data) % len(_STRICT)]
    assert shown(Limits(lines_per_second=1e9), data, size, 1) == data, "bytes pass unchanged"
    assert shown(strict, data, size, 0) == shown(strict, data, len(data) + 1, 0), "reads do not matter"
    assert _ALARM.strip() in shown(strict, data + _ALARM, size, 1), "nothing hides a later error"
    for record in filter(None, checkpoints.records(data)):
        assert isinstance(json.loads(record), dict) and record.count(b"\n") == 1
