"""Streams event files and profiles to Vertex AI TensorBoard."""

from runtelemetry.agent.context import Context, Sink
from runtelemetry.agent.sinks.vertex.sink import VertexSink


def create(context: Context) -> Sink:
    assert context.settings.vertex
    return VertexSink(context, context.settings.vertex)
