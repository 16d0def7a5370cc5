"""Telemetry for training jobs on Kubernetes."""
