apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: torchrun
spec:
  storage:
    url: s3://telemetry
  console:
    logInterval: 100
    stepPattern: 'step=(\d+) '
