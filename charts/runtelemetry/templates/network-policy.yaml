{{- /* Ingress only: the addresses of the API server and of Google's services differ in every cluster. */ -}}
{{- if .Values.networkPolicy.enabled }}
{{- range $component, $port := dict "webhook" "admission" "controller" "check-in" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "runtelemetry.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "runtelemetry.podsOf" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $port }}}]
      {{- if and (eq $component "webhook") $.Values.networkPolicy.apiServerFrom }}
      from: {{ toJson $.Values.networkPolicy.apiServerFrom }}
      {{- end }}
    - ports: [{port: metrics}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from: {{ append . (dict "podSelector" dict) | toJson }}
      {{- end }}
{{- end }}
{{- end }}
