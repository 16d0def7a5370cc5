"""Streams event files and profiles to Vertex AI TensorBoard."""

from runtelemetry.agent.sinks.vertex.sink import VertexSink as create  # noqa: N813

__all__ = ["create"]
