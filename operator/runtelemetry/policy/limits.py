"""Ceilings: which limit bounds which setting, and which of two values is the stricter."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from runtelemetry.api import values
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.contract.checkin import LiveLimits
from runtelemetry.contract.settings import Interval
from runtelemetry.policy.defaults import EXEMPT_CONTAINERS
from runtelemetry.policy.fields import flatten


def _longer_time(one: str, other: str) -> str:
    return max(one, other, key=values.seconds)


def _lower(one: int | str, other: int | str) -> int | str:
    return min(one, other, key=values.quantity)


def _sparser(one: int | str, other: int | str) -> int | str:
    """Steps and time cannot be compared, so the stricter of two intervals asks for both."""
    first, second = values.interval(one), values.interval(other)
    both = Interval(max(first.steps, second.steps), max(first.seconds, second.seconds))
    return one if both == first else values.interval_text(both)


def _amount(value: int | str) -> float:
    return float(values.quantity(value))


@dataclass(frozen=True)
class Ceiling:
    limit: str  # its path below a policy's `limits`
    setting: str  # its path in a RunTelemetry's spec
    live: str  # its field in LiveLimits
    stricter: Callable[[Any, Any], Any] = _lower  # returns its first argument where that is within the second
    parse: Callable[[Any], Any] = _amount


CEILINGS = (
    Ceiling("minFlushInterval", "flushInterval", "min_flush_seconds", _longer_time, values.seconds),
    Ceiling("console.minLogInterval", "console.logInterval", "console_interval", _sparser, values.interval),
    Ceiling("console.linesPerSecond", "console.rateLimit.linesPerSecond", "console_lines_per_second"),
    Ceiling("console.bytesPerSecond", "console.rateLimit.bytesPerSecond", "console_bytes_per_second"),
    Ceiling(
        "cloudLogging.entriesPerSecond",
        "cloudLogging.rateLimit.entriesPerSecond",
        "logging_entries_per_second",
    ),
    Ceiling(
        "cloudLogging.bytesPerSecond", "cloudLogging.rateLimit.bytesPerSecond", "logging_bytes_per_second"
    ),
    Ceiling("vertex.requestsPerMinute", "vertex.rateLimit.requestsPerMinute", "vertex_requests_per_minute"),
)


def limits_of(policy: ClusterTelemetryPolicy) -> dict[Ceiling, Any]:
    stated = flatten(policy.spec.limits.as_json())
    return {ceiling: stated[ceiling.limit] for ceiling in CEILINGS if ceiling.limit in stated}


def limits_console(policy: ClusterTelemetryPolicy, container: str | None = None) -> bool:
    """Whether the policy limits the console: of the trainer, or else of the named other container."""
    console = policy.spec.limits.console
    if not console or not (console.lines_per_second or console.bytes_per_second or console.min_log_interval):
        return False
    return container not in (
        EXEMPT_CONTAINERS if console.exempt_containers is None else console.exempt_containers
    )


def live_limits(policies: Iterable[ClusterTelemetryPolicy]) -> LiveLimits:
    """The strictest limits among the policies that cover a pod, but for those in Audit mode."""
    stated: dict[Ceiling, list[Any]] = {}
    for policy in policies:
        if policy.applies:
            for ceiling, limit in limits_of(policy).items():
                stated.setdefault(ceiling, []).append(limit)
    return LiveLimits(
        **{
            ceiling.live: ceiling.parse(reduce(ceiling.stricter, limits))
            for ceiling, limits in stated.items()
        }
    )
