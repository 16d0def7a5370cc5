{{- $groups := include "runtelemetry.namespaceGroups" . | fromJsonArray -}}
{{- $everywhere := dict "failurePolicy" "Ignore" "requirements" (include "runtelemetry.seenNamespaces" . | fromJsonArray) -}}
{{- $workloadRules := .Files.Get "generated/workload-rules.yaml" | fromYamlArray -}}
{{- range .Values.webhook.ownerKinds }}
{{- $rule := dict "apiGroups" (list .group) "resources" (list .plural) -}}
{{- $workloadRules = append $workloadRules (merge $rule (first $workloadRules)) -}}
{{- end }}
{{- /* The webhook writes the bundle. Helm repeats it where it can, so that an upgrade leaves no gap. */ -}}
{{- $caBundle := "" -}}
{{- if not .Values.certManager.enabled }}
{{- $secret := lookup "v1" "Secret" .Release.Namespace (include "runtelemetry.certificateSecret" .) -}}
{{- $caBundle = dig "data" "ca.crt" "" $secret -}}
{{- end }}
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
    rules:
      {{- toYaml $workloadRules | nindent 6 }}
    matchConditions:
      {{- include "runtelemetry.submissionConditions" . | nindent 6 }}
  {{- if .Values.webhook.warnOnOtherKinds }}
  - name: other-kinds.runtelemetry.dev
    {{- include "runtelemetry.webhookEntry" (list $ "/validate/workloads" $caBundle $everywhere) | nindent 4 }}
    objectSelector:
      matchExpressions: [{key: runtelemetry.dev/name, operator: Exists}]
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      {{- include "runtelemetry.submissionConditions" . | nindent 6 }}
      {{- /* The core group is left out so that no Secret is ever sent to us. */}}
      - name: no-other-hook-sees-it
        expression: >-
          !(request.resource.group in ['', 'runtelemetry.dev'])
          && !(request.resource.resource + '.' + request.resource.group in
          [{{ range $workloadRules }}'{{ first .resources }}.{{ first .apiGroups }}', {{ end }}''])
  {{- end }}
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
          : {{- include "runtelemetry.oursChanged" $ | nindent 10 }}
  {{- end }}
  # A policy may select a pod by any label, but an edit of those must not fail because the webhook is down.
  - name: labels.pods.runtelemetry.dev
    {{- include "runtelemetry.webhookEntry" (list $ "/validate/pods" $caBundle $everywhere) | nindent 4 }}
    objectSelector:
      matchExpressions: [{key: runtelemetry.dev/name, operator: Exists}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    matchConditions:
      - name: only-other-labels-changed
        expression: >-
          object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
          && !{{ include "runtelemetry.oursChanged" . | indent 10 | trim }}
