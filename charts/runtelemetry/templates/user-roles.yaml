{{- /* Policies are left out of `edit` and `admin`: they belong to the cluster's administrators. */ -}}
{{- if .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "runtelemetry.clusterMetadata" (list . "view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [runtelemetry.dev]
    resources: [runtelemetries, clustertelemetrypolicies, trainingruns]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "runtelemetry.clusterMetadata" (list . "edit") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [runtelemetry.dev]
    resources: [runtelemetries]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [runtelemetry.dev]
    resources: [trainingruns]
    verbs: [delete, deletecollection]
{{- end }}
