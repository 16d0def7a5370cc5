apiVersion: v2
name: runtelemetry
description: Gets metrics, traces and logs out of training jobs, without harming the job.
type: application
version: 0.2.0
appVersion: 0.2.0
# The agent is a native sidecar. On an older cluster it would be a plain init container that never ends.
kubeVersion: ">=1.29.0-0"
keywords: [tensorboard, vertex-ai, cloud-logging, training, telemetry]
