# Every workload in this folder carries the label runtelemetry.dev/name: research, and only at its top.
apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: research
spec:
  storage:
    url: s3://my-bucket/telemetry
  console:
    logInterval: 100
