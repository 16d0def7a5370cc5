# An unknown or mistyped value is refused.

image:
  # Where you pushed the image, without its tag. Required.
  repository: ""
  # The image's tag. Empty: the chart's appVersion.
  tag: ""
  # Pins the image, whatever its tag.
  digest: ""
  # For the operator and for every agent.
  pullPolicy: IfNotPresent
  # Names of pull Secrets. Injected pods get them too, so each namespace needs its own copy.
  pullSecrets: []
  # What you built the image for. A pod that is bound for another architecture is not injected.
  architectures: [amd64, arm64]

# The prefix of every object's name. Empty: taken from the release's name.
fullnameOverride: ""
# Extra labels of every object.
commonLabels: {}
# For the webhook and the controller.
logLevel: INFO

google:
  # The only projects in which the controller creates Vertex TensorBoard instances.
  allowedProjects: []
  # How many instances one namespace may have created.
  maxInstancesPerNamespace: 5
  # Names this cluster in Cloud Logging entries.
  clusterName: ""
  # This cluster's region or zone, for the same entries.
  clusterLocation: ""
  # A private endpoint or an emulator. http://host:port is plaintext with no credentials.
  vertexEndpoint: ""
  # The same for Cloud Logging.
  loggingEndpoint: ""

enforcement:
  # Namespaces that admit no pod while the webhook is down. Empty: those labelled
  # runtelemetry.dev/fail-closed=true.
  namespaceSelector: {}

agent:
  # Extra environment variables of every agent. Anyone who can read a pod sees them.
  env: {}

runs:
  # How long a TrainingRun is kept after its run has ended.
  keepDays: 30
  # The most ended TrainingRuns in a namespace. Those that failed or lost data go last.
  keepPerNamespace: 1000

webhook:
  # Narrows the namespaces that the webhook sees. It never sees kube-system or its own.
  namespaceSelector: {}
  # Further kinds that own pods, and on which the label is to work, such as {group: example.com, kind: Sweep,
  # plural: sweeps}.
  ownerKinds: []
  # Warns when the label is put on a kind where it has no effect. Turn it off where wildcard rules are
  # forbidden, as on GKE Autopilot.
  warnOnOtherKinds: true
  # Two or more keep injection going through a node's failure.
  replicas: 2
  podDisruptionBudget:
    # Lets a drain evict one replica at a time.
    enabled: true
  # The API server calls this port. Private GKE clusters allow 10250 by default.
  port: 10250
  # Metrics and probes.
  metricsPort: 8080
  # For control planes that cannot reach pod addresses. Choose ports that are free on the nodes.
  hostNetwork: false
  # The container's requests and limits.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # Extra environment variables, such as a proxy's.
  env: {}
  # Annotations of the ServiceAccount, for Workload Identity or IRSA.
  serviceAccountAnnotations: {}
  # Extra annotations of the pods.
  podAnnotations: {}
  # Extra labels of the pods.
  podLabels: {}
  # The pods' node selector.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []
  # The pods' affinity.
  affinity: {}
  # Replaces the default, which spreads replicas over nodes and zones where it can.
  topologySpreadConstraints: []
  # The pods' priority class.
  priorityClassName: ""

controller:
  # The container's requests and limits.
  resources:
    requests: {cpu: 250m, memory: 384Mi}
    limits: {memory: 1Gi}
  # Extra environment variables, such as a proxy's.
  env: {}
  # Annotations of the ServiceAccount, for Workload Identity or IRSA.
  serviceAccountAnnotations: {}
  # Extra annotations of the pods.
  podAnnotations: {}
  # Extra labels of the pods.
  podLabels: {}
  # The pods' node selector.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []
  # The pods' affinity.
  affinity: {}
  # Replaces the default, which spreads replicas over nodes and zones where it can.
  topologySpreadConstraints: []
  # The pods' priority class.
  priorityClassName: ""

# For every pod of the chart.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

certificate:
  # A Secret of yours with tls.crt, tls.key and ca.crt, to use as the certificate. See docs/operations.md for
  # its names.
  secretName: ""

certManager:
  # Has cert-manager issue the certificate. By default the servers make and renew it themselves.
  enabled: false

crds:
  # Installs and upgrades the CRDs. An uninstall keeps them.
  enabled: true

rbac:
  # Adds RunTelemetry to the built-in view, edit and admin roles.
  aggregate: true

networkPolicy:
  # Closes the operator's pods to all but admission, check-ins and metrics.
  enabled: false
  # NetworkPolicy peers that may call the webhook. Empty: any.
  apiServerFrom: []
  # NetworkPolicy peers that may read metrics, besides the operator's namespace. Empty: any.
  metricsFrom: []

monitoring:
  # Extra labels by which Prometheus selects the objects below.
  labels: {}
  serviceMonitor:
    # Creates a ServiceMonitor.
    enabled: false
  rules:
    # Creates a PrometheusRule with the alerts.
    enabled: false
  dashboard:
    # Creates a ConfigMap with the Grafana dashboard.
    enabled: false

tests:
  # Where helm test has a pod injected. The webhook must see this namespace.
  namespace: default
