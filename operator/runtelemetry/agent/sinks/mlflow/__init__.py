"""Scalars, hyperparameters and the run's ending, to an MLflow tracking server."""

from runtelemetry.agent.sinks.mlflow.sink import MlflowSink as create  # noqa: N813

__all__ = ["create"]
