# Gives every training pod in namespaces labelled team=ml a bucket folder and a console limit.
# Start with mode: Audit, read `kubectl get ctp platform -o yaml`, then change it to Enforce.
apiVersion: runtelemetry.dev/v1alpha1
kind: ClusterTelemetryPolicy
metadata:
  name: platform
spec:
  mode: Enforce
  namespaceSelector:
    matchLabels: {team: ml}
  defaults:
    storage:
      url: s3://company-telemetry
  require: [storage]
  limits:
    minFlushInterval: 5s
    console: {linesPerSecond: 100, minLogInterval: 10}
    cloudLogging: {entriesPerSecond: 200}
  allow:
    storageUrls: ["s3://company-telemetry/{namespace}"]
    googleProjects: [my-project]
  quotas:
    - project: my-project
      region: us-central1
      vertexRequestsPerMinute: 400
      loggingBytesPerMinute: 100Mi
