{{- if .Values.certManager.enabled }}
{{- $fullname := include "runtelemetry.fullname" . -}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "runtelemetry.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
# Running agents trust the authority that they were admitted with, so it is long-lived and keeps its key.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "runtelemetry.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: runtelemetry-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  secretName: {{ $fullname }}-ca
  issuerRef: {name: {{ $fullname }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "runtelemetry.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $fullname }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "runtelemetry.metadata" (list . "tls") | nindent 2 }}
spec:
  dnsNames: {{ include "runtelemetry.serverNames" . }}
  usages: [server auth, digital signature]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  secretName: {{ $fullname }}-tls
  issuerRef: {name: {{ $fullname }}-ca}
{{- end }}
