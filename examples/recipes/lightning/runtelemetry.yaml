apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: lightning
spec:
  storage:
    url: s3://telemetry
  console:
    progressInterval: 30s
