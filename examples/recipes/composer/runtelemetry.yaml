apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: composer
spec:
  storage:
    url: s3://telemetry
  artifacts:
    - include: "**/rank{gpu}.*.memory_snapshot.pickle"
      remoteName: "{run_name}/memory/node{rank}-gpu{gpu}/{file_name}"
  console:
    logInterval: 100 # The bucket still gets every batch.
