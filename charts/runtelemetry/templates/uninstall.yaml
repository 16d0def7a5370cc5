{{- /*
With the controller gone, nothing would remove its finalizers, and their namespaces could never be deleted.
This runs after the deletion, because a controller that still ran would put them back.
*/ -}}
{{- $this := list . "uninstall" -}}
{{- define "runtelemetry.uninstallMetadata" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
{{- if include "runtelemetry.runsHooks" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "runtelemetry.metadata" $this | nindent 2 }}
  {{- include "runtelemetry.uninstallMetadata" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "runtelemetry.clusterMetadata" $this | nindent 2 }}
  {{- include "runtelemetry.uninstallMetadata" 0 | nindent 2 }}
rules:
  - apiGroups: [runtelemetry.dev]
    resources: [runtelemetries]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "runtelemetry.clusterMetadata" $this | nindent 2 }}
  {{- include "runtelemetry.uninstallMetadata" 1 | nindent 2 }}
{{ include "runtelemetry.binding" $this }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "runtelemetry.metadata" $this | nindent 2 }}
  {{- include "runtelemetry.uninstallMetadata" 2 | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "runtelemetry.podsOf" $this | nindent 8 }}
        sidecar.istio.io/inject: "false"  # its proxy may never exit
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "runtelemetry.fullname" . }}-uninstall
      {{- include "runtelemetry.podSpec" (list . .Values.controller) | nindent 6 }}
      containers:
        - name: release-finalizers
          {{- include "runtelemetry.container" . | nindent 10 }}
          args: [release-finalizers]
          {{- include "runtelemetry.hookResources" . | nindent 10 }}
{{- end }}
