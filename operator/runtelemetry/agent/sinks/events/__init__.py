"""Event files to a bucket: each run folder's records, once and in order, in one growing object."""

from runtelemetry.agent.sinks.events.sink import create

__all__ = ["create"]
