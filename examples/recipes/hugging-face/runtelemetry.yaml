apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: hugging-face
spec:
  storage:
    url: s3://telemetry
  console:
    logInterval: 100 # The bucket still gets every logged step.
    progressInterval: 30s
