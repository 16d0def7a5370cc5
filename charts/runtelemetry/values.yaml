# Each value is described in values.schema.json, and in docs/operations.md.

image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
  architectures: [amd64, arm64]

fullnameOverride: ""
commonLabels: {}
logLevel: INFO

google:
  allowedProjects: []
  maxInstancesPerNamespace: 5
  clusterName: ""
  clusterLocation: ""
  vertexEndpoint: ""
  loggingEndpoint: ""

enforcement:
  namespaceSelector: {}

agent:
  env: {}

runs:
  keepDays: 30
  keepPerNamespace: 1000

webhook:
  namespaceSelector: {}
  ownerKinds: []
  replicas: 2
  podDisruptionBudget:
    enabled: true
  port: 10250
  metricsPort: 8080
  hostNetwork: false
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  env: {}
  serviceAccountAnnotations: {}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

controller:
  resources:
    requests: {cpu: 250m, memory: 384Mi}
    limits: {memory: 1Gi}
  env: {}
  serviceAccountAnnotations: {}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

certManager:
  enabled: false

crds:
  enabled: true

rbac:
  aggregate: true

networkPolicy:
  enabled: false
  apiServerFrom: []
  metricsFrom: []

monitoring:
  labels: {}
  serviceMonitor:
    enabled: false
  rules:
    enabled: false
  dashboard:
    enabled: false

tests:
  namespace: default
