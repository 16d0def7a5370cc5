"""Every watched file that is not an event file, as an object of its own in the bucket."""

from runtelemetry.agent.context import Context, Sink
from runtelemetry.agent.sinks.artifacts.sink import ArtifactsSink


def create(context: Context) -> Sink:
    return ArtifactsSink(context)
