{{- $fullname := include "runtelemetry.fullname" . -}}
{{- $this := list . "webhook" -}}
{{- /* No replica leaves before its successor is ready, and it serves on until the Service has forgotten it. */ -}}
{{ include "runtelemetry.server" (dict
  "root" .
  "component" "webhook"
  "portName" "admission"
  "port" .Values.webhook.port
  "servicePort" 443
  "metricsPort" .Values.webhook.metricsPort
  "replicas" .Values.webhook.replicas
  "strategy" (dict "type" "RollingUpdate" "rollingUpdate" (dict "maxUnavailable" 0 "maxSurge" 1))
  "drainSeconds" 5
  "env" (dict
    "RUNTELEMETRY_IMAGE" (include "runtelemetry.image" .)
    "RUNTELEMETRY_IMAGE_PULL_POLICY" .Values.image.pullPolicy
    "RUNTELEMETRY_IMAGE_PULL_SECRETS" (join "," .Values.image.pullSecrets)
    "RUNTELEMETRY_IMAGE_ARCHITECTURES" (join "," .Values.image.architectures)
    "RUNTELEMETRY_OWNER_KINDS" (include "runtelemetry.ownerKinds" .)
    "RUNTELEMETRY_CONTROLLER_SERVICE" (printf "%s-controller" $fullname)
    "RUNTELEMETRY_WEBHOOK_CONFIGURATION" (ternary "" (printf "%s-webhook" $fullname) .Values.certManager.enabled)
    "RUNTELEMETRY_CLUSTER_NAME" .Values.google.clusterName
    "RUNTELEMETRY_CLUSTER_LOCATION" .Values.google.clusterLocation
    "RUNTELEMETRY_AGENT_ENV" (toJson .Values.agent.env)
  )
) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "runtelemetry.clusterMetadata" $this | nindent 2 }}
rules:
  - apiGroups: [runtelemetry.dev]
    resources: [runtelemetries, clustertelemetrypolicies]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [namespaces, limitranges, resourcequotas]
    verbs: [get, list, watch]
  {{- /* The label may stand on any of a pod's owners. In a LeaderWorkerSet, one of those is a pod. */}}
  {{- include "runtelemetry.ownerRules" (list . (list "get")) | nindent 2 }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [trainingruns.runtelemetry.dev]
    verbs: [get]
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $fullname }}-webhook]
    verbs: [get, patch]
  {{- end }}
---
# Agents are given the controller's address, since a pod may have no cluster DNS.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "runtelemetry.metadata" $this | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ $fullname }}-controller]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $fullname }}-pauses]
    verbs: [get]
  {{- include "runtelemetry.certificateRules" . | nindent 2 }}
{{- if .Values.webhook.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "runtelemetry.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "runtelemetry.podsOf" $this | nindent 6 }}
{{- end }}
