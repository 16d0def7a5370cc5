"""What a relay may show: contract `Console`, tightened by contract `LiveLimits`."""

import json
from math import inf

UNMARKED, DEBUG, INFO, WARNING, ERROR, TRACEBACK = range(6)
_LEVELS = {"DEBUG": DEBUG, "INFO": INFO, "WARNING": WARNING, "ERROR": ERROR}


class Limits:
    """The default holds back nothing."""

    def __init__(
        self,
        *,
        steps: int = 0,
        seconds: float = 0,
        level: int = DEBUG,
        progress_seconds: float = 0,
        lines_per_second: float = inf,
        bytes_per_second: float = inf,
        step_pattern: str = "",
    ) -> None:
        self.steps = steps
        self.seconds = seconds
        self.level = level
        self.progress_seconds = progress_seconds
        self.lines_per_second = lines_per_second
        self.bytes_per_second = bytes_per_second
        self.step_pattern = step_pattern
        self.has_interval = bool(steps or seconds)
        self.hold_nothing = not (
            self.has_interval
            or progress_seconds
            or level > DEBUG
            or min(lines_per_second, bytes_per_second) < inf
        )


def admitted(console_json: str) -> Limits:
    console = json.loads(console_json)
    interval = console.get("interval", {})
    return Limits(
        steps=interval.get("steps", 0),
        seconds=interval.get("seconds", 0),
        level=_LEVELS[console.get("level", "DEBUG")],
        progress_seconds=_or_endless(console.get("progressSeconds", 0)),
        lines_per_second=_or_endless(console.get("linesPerSecond")),
        bytes_per_second=_or_endless(console.get("bytesPerSecond")),
        step_pattern=console.get("stepPattern", ""),
    )


def tightened(limits: Limits, live_json: bytes) -> Limits:
    """The stricter of each. Raises ValueError if `live_json` is not what the agent writes."""
    try:
        live = json.loads(live_json)
        interval = live.get("consoleInterval", {})
        rate = _or_endless(live.get("consoleLinesPerSecond"))
        byte_rate = _or_endless(live.get("consoleBytesPerSecond"))
        return Limits(
            steps=max(limits.steps, interval.get("steps", 0)),
            seconds=max(limits.seconds, interval.get("seconds", 0)),
            level=limits.level,
            progress_seconds=limits.progress_seconds,
            lines_per_second=min(limits.lines_per_second, max(rate, 0)),
            bytes_per_second=min(limits.bytes_per_second, max(byte_rate, 0)),
            step_pattern=limits.step_pattern,
        )
    except (AttributeError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError("not live limits") from error


def _or_endless(amount: float | None) -> float:
    return inf if amount is None else float(amount)
