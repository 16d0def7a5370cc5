{{- /*
Release 0.1.0 made this Secret part of the release, and Helm would delete it for no longer being rendered.
Running agents trust its authority, so one upgrade marks it as kept, and from then on the servers own it.
*/ -}}
{{- $secret := lookup "v1" "Secret" .Release.Namespace (printf "%s-tls" (include "runtelemetry.fullname" .)) -}}
{{- $notes := dig "metadata" "annotations" dict $secret -}}
{{- if and (not .Values.certManager.enabled) (hasKey $notes "meta.helm.sh/release-name") (not (hasKey $notes "helm.sh/resource-policy")) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "runtelemetry.metadata" (list . "tls") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
type: kubernetes.io/tls
data:
  {{- toYaml $secret.data | nindent 2 }}
{{- end }}
