"""Structured logs: one JSON object a line, with the keys that log collectors recognise."""

import json
import logging
import os
from datetime import UTC, datetime

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Only plain values are taken from `extra`: libraries attach whole objects, which may hold secrets.
        extra = {
            key: value
            for key, value in vars(record).items()
            if key not in _STANDARD_ATTRIBUTES and isinstance(value, str | int | float)
        }
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "severity": record.levelname,
            "logger": record.name,
            "message": super().format(record),
        }
        return json.dumps(extra | line)


def configure() -> None:
    """Log to stderr. RUNTELEMETRY_LOG_LEVEL moves only our own loggers: SDKs print credentials at DEBUG."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("runtelemetry").setLevel((os.environ.get("RUNTELEMETRY_LOG_LEVEL") or "INFO").upper())
