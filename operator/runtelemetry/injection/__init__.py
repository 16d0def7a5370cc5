"""A pod and what the cluster holds -> the pod with telemetry. Everything here is pure."""
