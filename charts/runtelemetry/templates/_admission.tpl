{{/* A label selector as one JSON list of requirements. */}}
{{- define "runtelemetry.requirements" -}}
{{- $all := .matchExpressions | default list -}}
{{- range $key, $value := .matchLabels -}}
{{- $all = append $all (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- toJson $all -}}
{{- end }}

{{/* The requirements that every namespace seen by the webhook meets. */}}
{{- define "runtelemetry.seenNamespaces" -}}
{{- $never := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" .Release.Namespace | uniq) -}}
{{- prepend (include "runtelemetry.requirements" .Values.webhook.namespaceSelector | fromJsonArray) $never | toJson -}}
{{- end }}

{{/*
The seen namespaces in groups that do not overlap, as a JSON list of {name, failurePolicy, requirements}.
A selector cannot say "not all of these", so the namespaces outside enforcement are grouped by the first
requirement that they miss.
*/}}
{{- define "runtelemetry.namespaceGroups" -}}
{{- $opposite := dict "In" "NotIn" "NotIn" "In" "Exists" "DoesNotExist" "DoesNotExist" "Exists" -}}
{{- $labelled := list (dict "key" "runtelemetry.dev/fail-closed" "operator" "In" "values" (list "true")) -}}
{{- $enforced := include "runtelemetry.requirements" .Values.enforcement.namespaceSelector | fromJsonArray | default $labelled -}}
{{- $met := include "runtelemetry.seenNamespaces" . | fromJsonArray -}}
{{- $groups := list -}}
{{- range $index, $requirement := $enforced -}}
{{- $missed := set (deepCopy $requirement) "operator" (get $opposite $requirement.operator) -}}
{{- $groups = append $groups (dict "name" (printf "open-%d" $index) "failurePolicy" "Ignore" "requirements" (append $met $missed)) -}}
{{- $met = append $met $requirement -}}
{{- end -}}
{{- append $groups (dict "name" "enforced" "failurePolicy" "Fail" "requirements" $met) | toJson -}}
{{- end }}

{{/* What every webhook entry has. Takes (list $ PATH CA_BUNDLE GROUP). */}}
{{- define "runtelemetry.webhookEntry" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 3
failurePolicy: {{ (last .).failurePolicy }}
namespaceSelector:
  matchExpressions: {{ toJson (last .).requirements }}
clientConfig:
  service:
    name: {{ include "runtelemetry.fullname" $root }}-webhook
    namespace: {{ $root.Release.Namespace | quote }}
    path: {{ index . 1 }}
  {{- with index . 2 }}
  caBundle: {{ . }}
  {{- end }}
{{- end }}

{{- define "runtelemetry.webhookMetadata" -}}
{{ include "runtelemetry.clusterMetadata" (list . "webhook") }}
{{- if .Values.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "runtelemetry.fullname" . }}-tls
{{- end }}
{{- end }}

{{/* The Secret that holds the certificate. */}}
{{- define "runtelemetry.certificateSecret" -}}
{{- if and .Values.certManager.enabled .Values.certificate.secretName -}}
{{- fail "Set certManager.enabled or certificate.secretName, and not both." -}}
{{- end -}}
{{- .Values.certificate.secretName | default (printf "%s-tls" (include "runtelemetry.fullname" .)) -}}
{{- end }}

{{/* Not empty if the servers make the certificate themselves. */}}
{{- define "runtelemetry.makesCertificate" -}}
{{- if not (or .Values.certManager.enabled .Values.certificate.secretName) }}true{{ end -}}
{{- end }}

{{/* A Role's rules for that. RBAC cannot limit `create` to a name. */}}
{{- define "runtelemetry.certificateRules" -}}
{{- if include "runtelemetry.makesCertificate" . }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "runtelemetry.certificateSecret" . }}]
  verbs: [get, update]
{{- end }}
{{- end }}

{{/* The match conditions of a hook on workloads: only what a person applies, and only when it is news. */}}
{{- define "runtelemetry.submissionConditions" -}}
- name: not-made-by-a-controller
  expression: "!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))"
- name: created-or-relabelled
  expression: >-
    request.operation == 'CREATE'
    || object.metadata.?labels[?'runtelemetry.dev/name'].orValue('')
      != oldObject.metadata.?labels[?'runtelemetry.dev/name'].orValue('')
{{- end }}

{{/* In CEL: whether an update changes what we added to a pod. */}}
{{- define "runtelemetry.oursChanged" -}}
(object.metadata.?labels[?'runtelemetry.dev/name'].orValue('-')
  != oldObject.metadata.?labels[?'runtelemetry.dev/name'].orValue('-')
|| object.metadata.?annotations[?'runtelemetry.dev/admission'].orValue('')
  != oldObject.metadata.?annotations[?'runtelemetry.dev/admission'].orValue('')
|| object.spec.?initContainers.orValue([]).map(c, c.image)
  != oldObject.spec.?initContainers.orValue([]).map(c, c.image))
{{- end }}
