{{- /* Templates, because Helm never upgrades a crds/ folder. Kept, because deleting a CRD deletes its resources. */ -}}
{{- if .Values.crds.enabled }}
{{- range $path, $_ := .Files.Glob "generated/crds/*.yaml" }}
{{- $ours := dict "annotations" (dict "helm.sh/resource-policy" "keep") "labels" (include "runtelemetry.labels" $ | fromYaml) }}
---
{{ merge ($.Files.Get $path | fromYaml) (dict "metadata" $ours) | toYaml }}
{{- end }}
{{- end }}
