{{- define "runtelemetry.monitoringMetadata" -}}
{{- $metadata := include "runtelemetry.metadata" (list . "monitoring") | fromYaml -}}
{{- $labels := merge (deepCopy .Values.monitoring.labels) $metadata.labels -}}
{{ set $metadata "labels" $labels | toYaml }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "runtelemetry.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "runtelemetry.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}

{{- if .Values.monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "runtelemetry.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/rules.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard.enabled }}
{{- /* Grafana's sidecar looks for this label, unless monitoring.labels gives it another value. */ -}}
{{- $metadata := include "runtelemetry.monitoringMetadata" . | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  runtelemetry.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
