"""Every watched file that is not an event file, as an object of its own in the bucket."""

from runtelemetry.agent.sinks.artifacts.sink import Artifacts as create  # noqa: N813

__all__ = ["create"]
