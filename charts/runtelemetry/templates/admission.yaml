{{- $groups := include "runtelemetry.namespaceGroups" . | fromJsonArray -}}
{{- $everywhere := dict "failurePolicy" "Ignore" "requirements" (include "runtelemetry.seenNamespaces" . | fromJsonArray) -}}
{{- $caBundle := "" -}}
{{- if not .Values.certManager.enabled }}
{{- /* The Secret is in this file because each rendering of the certificate may make a new one. */ -}}
{{- $certificate := include "runtelemetry.certificate" . | fromJson -}}
{{- $caBundle = get $certificate "ca.crt" -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "runtelemetry.metadata" (list . "tls") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $certificate | nindent 2 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "runtelemetry.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- range $groups }}
  - name: {{ .name }}.pods.runtelemetry.dev
    {{- include "runtelemetry.webhookEntry" (list $ "/mutate/pods" $caBundle .) | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "runtelemetry.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: workloads.runtelemetry.dev
    {{- include "runtelemetry.webhookEntry" (list $ "/validate/workloads" $caBundle $everywhere) | nindent 4 }}
    objectSelector:
      matchExpressions: [{key: runtelemetry.dev/name, operator: Exists}]
    rules:
      {{- .Files.Get "generated/workload-rules.yaml" | trim | nindent 6 }}
  - name: resources.runtelemetry.dev
    {{- include "runtelemetry.webhookEntry" (list $ "/validate/resources" $caBundle $everywhere) | nindent 4 }}
    rules:
      - apiGroups: [runtelemetry.dev]
        apiVersions: ["*"]
        resources: [runtelemetries, clustertelemetrypolicies]
        operations: [CREATE, UPDATE]
  {{- range $groups }}
  - name: {{ .name }}.pods.runtelemetry.dev
    {{- include "runtelemetry.webhookEntry" (list $ "/validate/pods" $caBundle .) | nindent 4 }}
    objectSelector:
      matchExpressions: [{key: runtelemetry.dev/name, operator: Exists}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
    # Other updates, such as the removal of a finalizer, never wait for the webhook.
    matchConditions:
      - name: sidecar-stripped-or-pod-altered
        expression: >-
          request.operation == 'CREATE'
          ? object.spec.?initContainers.orValue([]).exists(c,
              c.name == 'runtelemetry-agent' && c.?restartPolicy.orValue('') != 'Always')
          : (object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
            || object.metadata.?annotations[?'runtelemetry.dev/admission'].orValue('')
              != oldObject.metadata.?annotations[?'runtelemetry.dev/admission'].orValue('')
            || object.spec.?initContainers.orValue([]).map(c, c.image)
              != oldObject.spec.?initContainers.orValue([]).map(c, c.image))
  {{- end }}
