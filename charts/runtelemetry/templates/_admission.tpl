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

{{/*
The data of the certificate's Secret, as JSON. Running agents trust the authority that they were admitted
with, so an upgrade keeps it. The authority's own key is thrown away: it signs nothing else.
*/}}
{{- define "runtelemetry.certificate" -}}
{{- $name := printf "%s-tls" (include "runtelemetry.fullname" .) -}}
{{- with (lookup "v1" "Secret" .Release.Namespace $name).data -}}
{{- pick . "ca.crt" "tls.crt" "tls.key" | toJson -}}
{{- else -}}
{{- $authority := genCAWithKey "runtelemetry-ca" 3650 (genPrivateKey "ecdsa") -}}
{{- $serverNames := include "runtelemetry.serverNames" . | fromJsonArray -}}
{{- $leaf := genSignedCertWithKey "runtelemetry" nil $serverNames 3650 $authority (genPrivateKey "ecdsa") -}}
{{- dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) | toJson -}}
{{- end -}}
{{- end }}
