apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: composer
spec:
  storage:
    url: s3://telemetry
  artifacts:
    - include: "**/rank{process}.*.memory_snapshot.pickle"
      remoteName: "{run_name}/{run_id}/memory/node{rank}-rank{process}/{file_name}"
  console:
    logInterval: 100 # The bucket still gets every batch.
