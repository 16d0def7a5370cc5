{{- /* Never two at once: one writer provisions instances and shares out quota. Agents carry on without it. */ -}}
{{ include "runtelemetry.server" (dict
  "root" .
  "component" "controller"
  "portName" "check-in"
  "port" 8443
  "servicePort" 8443
  "metricsPort" 8080
  "replicas" 1
  "strategy" (dict "type" "Recreate")
  "env" (dict
    "RUNTELEMETRY_KEEP_RUNS_DAYS" (toString .Values.runs.keepDays)
    "RUNTELEMETRY_KEEP_RUNS_PER_NAMESPACE" (int .Values.runs.keepPerNamespace | toString)
    "RUNTELEMETRY_ALLOWED_PROJECTS" (join "," .Values.google.allowedProjects)
    "RUNTELEMETRY_MAX_INSTANCES_PER_NAMESPACE" (int .Values.google.maxInstancesPerNamespace | toString)
  )
) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "runtelemetry.clusterMetadata" (list . "controller") | nindent 2 }}
rules:
  - apiGroups: [runtelemetry.dev]
    resources: [runtelemetries, clustertelemetrypolicies]
    verbs: [get, list, watch]
  - apiGroups: [runtelemetry.dev]
    resources: [runtelemetries, runtelemetries/status, clustertelemetrypolicies/status]
    verbs: [patch]
  - apiGroups: [runtelemetry.dev]
    resources: [trainingruns]
    verbs: [get, list, create, patch, delete]
  {{- /* A workload says why its pods were stopped, and Audit judges workloads before they have pods. */}}
  {{- include "runtelemetry.ownerRules" (list . (list "get" "list")) | nindent 2 }}
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
# The controller lists here the namespaces in which the image cannot start, and the webhook leaves them alone.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "runtelemetry.metadata" (list . "pauses") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "runtelemetry.metadata" (list . "controller") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "runtelemetry.fullname" . }}-pauses]
    verbs: [get, patch]
  {{- include "runtelemetry.certificateRules" . | nindent 2 }}
