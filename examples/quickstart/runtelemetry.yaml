apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: quickstart
spec:
  storage:
    url: s3://telemetry
    # The MinIO of `make demo`. Leave the endpoint out for Amazon S3, and the Secret too with workload identity.
    endpoint: http://10.244.0.1:9000
    credentialsSecret: s3-keys
  console: {} # keeps every line, and finds the error of a run that fails
