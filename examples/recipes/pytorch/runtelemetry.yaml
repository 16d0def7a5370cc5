apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: pytorch
spec:
  storage:
    url: s3://telemetry
  console:
    logInterval: 100
    stepPattern: '^step (\d+) '
    rateLimit: {linesPerSecond: 50}
