{{/* Short enough that every suffix fits in a Service's name. */}}
{{- define "runtelemetry.fullname" -}}
{{- $fromRelease := contains "runtelemetry" .Release.Name | ternary .Release.Name (printf "%s-runtelemetry" .Release.Name) -}}
{{- .Values.fullnameOverride | default $fromRelease | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "runtelemetry.selectorLabels" -}}
app.kubernetes.io/name: runtelemetry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "runtelemetry.labels" -}}
{{ include "runtelemetry.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The name and labels of a cluster-wide object. Takes (list $ COMPONENT). */}}
{{- define "runtelemetry.clusterMetadata" -}}
name: {{ include "runtelemetry.fullname" (first .) }}-{{ last . }}
labels:
  {{- include "runtelemetry.labels" (first .) | nindent 2 }}
  app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The same in the release's namespace. */}}
{{- define "runtelemetry.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "runtelemetry.clusterMetadata" . }}
{{- end }}

{{/* Selects one component's pods. Takes (list $ COMPONENT). */}}
{{- define "runtelemetry.podsOf" -}}
{{ include "runtelemetry.selectorLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "runtelemetry.image" -}}
{{- $repository := required "Set image.repository: no image is published, so build the Dockerfile and push it to your registry." .Values.image.repository -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* What every pod of the chart has. Takes (list $ VALUES), where VALUES say where it may run. */}}
{{- define "runtelemetry.podSpec" -}}
{{- $root := first . -}}
securityContext: {{ toJson $root.Values.podSecurityContext }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container of the chart has. It passes Pod Security "restricted". */}}
{{- define "runtelemetry.container" -}}
image: {{ include "runtelemetry.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* For the short-lived pods of hooks: a ResourceQuota refuses a pod without them. */}}
{{- define "runtelemetry.hookResources" -}}
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {cpu: "1", memory: 256Mi}
{{- end }}

{{/* The names on the one certificate, as a JSON list. */}}
{{- define "runtelemetry.serverNames" -}}
{{- $name := include "runtelemetry.fullname" . -}}
["{{ $name }}-webhook.{{ .Release.Namespace }}.svc", "{{ $name }}-controller.{{ .Release.Namespace }}.svc"]
{{- end }}

{{/* A ClusterRoleBinding's body, from a component's role to its account. Takes (list $ COMPONENT). */}}
{{- define "runtelemetry.binding" -}}
{{- $name := printf "%s-%s" (include "runtelemetry.fullname" (first .)) (last .) -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* RBAC rules for the kinds that may own a pod. Takes (list $ VERBS). */}}
{{- define "runtelemetry.ownerRules" -}}
{{- $verbs := last . -}}
{{- range (first .).Files.Get "generated/workload-rules.yaml" | fromYamlArray }}
- {{ toJson (dict "apiGroups" .apiGroups "resources" .resources "verbs" $verbs) }}
{{- end }}
{{- range (first .).Values.webhook.ownerKinds }}
- {{ toJson (dict "apiGroups" (list .group) "resources" (list .plural) "verbs" $verbs) }}
{{- end }}
{{- end }}

{{- define "runtelemetry.ownerKinds" -}}
{{- range .Values.webhook.ownerKinds }}{{ .kind }}.{{ .group }},{{ end }}
{{- end }}

{{/* Not empty under Helm itself. Whatever applies the output of `helm template` would run hooks at once. */}}
{{- define "runtelemetry.runsHooks" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}true{{ end -}}
{{- end }}
