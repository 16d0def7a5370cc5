"""What one line of a JSON Lines file says: its fields, its severity, its time and its step."""

import hashlib
import json
import math
from datetime import datetime
from typing import Any

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.processors.interval import Point

Fields = dict[str, Any]

# Cloud Logging's own numbers.
DEBUG, INFO, NOTICE, WARNING, ERROR, CRITICAL, ALERT, EMERGENCY = range(100, 900, 100)

_SEVERITY_KEYS = ("severity", "level", "levelname", "log_level", "loglevel", "log.level", "lvl", "levelno")
_SPELLINGS = {
    DEBUG: "debug trace verbose d 10 100",
    INFO: "info information success i 20 200",
    NOTICE: "notice 300",
    WARNING: "warning warn w 30 400",
    ERROR: "error err exception severe e 40 500",
    CRITICAL: "critical crit fatal panic f 50 600",
    ALERT: "alert 700",
    EMERGENCY: "emergency emerg 800",
}
_SEVERITIES = {word: severity for severity, words in _SPELLINGS.items() for word in words.split()}

_TIME_KEYS = ("timestamp", "time", "ts", "@timestamp", "_timestamp", "asctime", "created", "datetime")
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
# Cloud Logging refuses an entry from over a day ahead, and silently discards one older than 30 days.
_OLDEST_SECONDS = 29 * 86_400
_NEWEST_SECONDS = 23 * 3600

_STEP_KEYS = ("step", "global_step", "_step", "iteration", "iter", "batch")
# Fields that tell apart lines of one shape, as in {"step": 1, "tag": "loss", "value": 0.3}.
_SERIES_KEYS = ("tag", "name", "metric", "key", "event", "split", "phase", "mode", "stage", "rank", "type")
_NOT_METRICS = frozenset(_STEP_KEYS + _TIME_KEYS + _SEVERITY_KEYS + _SERIES_KEYS + ("epoch", "lineno", "pid"))
_CHECKPOINT_EVENTS = ("save", "restore", "emergency_restore")

_decode_json = json.JSONDecoder(strict=False).decode


def text_of(line: bytes) -> str:
    return line.decode(errors="replace").removeprefix("\ufeff").strip()


def fields_of(text: str) -> Fields | None:
    """The line's JSON object, in which Python's NaN and Infinity are allowed. None for anything else."""
    try:
        value = _decode_json(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def severity_of(fields: Fields) -> int:
    for level in _values(fields, _SEVERITY_KEYS, ("name", "no")):
        if severity := _SEVERITIES.get(str(level).strip().lower()):
            return severity
    return INFO  # The goodput library's query would miss an entry at DEFAULT.


def _values(fields: Fields, keys: tuple[str, ...], parts: tuple[str, ...]) -> list[Any]:
    """The values of some keys. Loggers may wrap their fields in an object, and give a value in `parts`."""
    found = [fields[key] for key in keys if key in fields]
    inner = fields.get("record") or fields.get("log")  # These are loguru's and the Elastic Common Schema's.
    if type(inner) is dict:
        found += [inner[key] for key in keys if key in inner]
    if found and type(found[0]) is dict:
        return [*map(found[0].get, parts), *found[1:]]
    return found


def is_storable(moment: float, now: float) -> bool:
    return -_OLDEST_SECONDS < moment - now < _NEWEST_SECONDS


def time_of(fields: Fields, now: float) -> float | None:
    """The line's own time, if Cloud Logging would store it. A field named `time` is often a duration."""
    for value in _values(fields, _TIME_KEYS, ("timestamp", "repr")):
        for seconds in _readings(value):
            if is_storable(seconds, now):
                return seconds
    return None


def _readings(value: Any) -> list[float]:
    """The moments that a value could mean. Those of a number lie decades apart, so only one can fit."""
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            return [datetime.fromisoformat(value.strip().upper().replace(" UTC", "Z")).timestamp()]
        return [float(value) / units for units in _UNITS_PER_SECOND]
    except (ValueError, TypeError, OverflowError):
        return []


def is_checkpoint(fields: Fields) -> bool:
    return fields.get("event_type") in _CHECKPOINT_EVENTS


def counts_for_goodput(fields: Fields) -> bool:
    """Goodput is computed from all of these records, so a sample of them is of no use."""
    return is_checkpoint(fields) or (
        "job_name" in fields and any(key.endswith(("_start_time", "_end_time")) for key in fields)
    )


def step_of(fields: Fields) -> int | None:
    for key in _STEP_KEYS:
        if key in fields and type(step := fields[key]) in (int, float) and 0 <= step < 2**63:
            return int(step)
    return None


def point_of(file: WatchedFile, line: bytes, now: float) -> Point | None:
    """What `logInterval` may thin: not warnings, plain messages, or checkpoint and goodput records."""
    fields = fields_of(text_of(line)) or {}
    step = step_of(fields)
    if step is None or counts_for_goodput(fields) or severity_of(fields) > INFO:
        return None
    numbers = _numbers(fields)
    if not numbers:
        return None
    series = repr([sorted(numbers), [fields.get(key) for key in _SERIES_KEYS]])
    finite = all(isinstance(number, int) or math.isfinite(number) for number in numbers.values())
    name = hashlib.blake2b(series.encode(), digest_size=8).hexdigest()
    return Point(name, step, time_of(fields, now) or min(file.modified_ns / 1e9, now), finite)


def _numbers(fields: Fields) -> dict[str, float]:
    """The measurements in a line, at its top level or one below, as in {"metrics": {"loss": 0.3}}."""
    values = {key: value for key, value in fields.items() if key not in _NOT_METRICS}
    for key, group in fields.items():
        if isinstance(group, dict):
            values.update((f"{key}.{name}", value) for name, value in group.items())
    return {key: value for key, value in values.items() if type(value) in (int, float)}
