apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  name: maxtext
spec:
  selector:
    # Every pod of the workload has this label. Under Pathways, XPK's own is missing on the pod that runs MaxText.
    matchLabels: {jobset.sigs.k8s.io/jobset-name: llama}
  storage:
    url: gs://my-bucket/telemetry # for the whole console, and the delivery records
  vertex:
    project: my-project
    region: us-central1
    source: gs://my-bucket/out/llama/tensorboard # MaxText writes straight to the bucket.
  cloudLogging:
    project: my-project
    logName: "goodput_{run_name}" # Orbax's checkpoint records, where ml-goodput-measurement looks for them
  console:
    logInterval: 100
