{{/*
What the webhook and the controller share: a ServiceAccount, its bindings, a Service and a Deployment.
Takes a dict of root, component, port, portName, servicePort, metricsPort, replicas, strategy, env and drainSeconds.
*/}}
{{- define "runtelemetry.server" -}}
{{- $root := .root -}}
{{- $values := get $root.Values .component -}}
{{- $this := list $root .component -}}
{{- $fullname := include "runtelemetry.fullname" $root -}}
{{- $isMounted := not (include "runtelemetry.makesCertificate" $root) -}}
{{- $commonEnv := dict
  "RUNTELEMETRY_CERTIFICATE_SECRET" (include "runtelemetry.certificateSecret" $root)
  "RUNTELEMETRY_SERVER_NAMES" (include "runtelemetry.serverNames" $root | fromJsonArray | join ",")
  "RUNTELEMETRY_NAMESPACE" $root.Release.Namespace
  "RUNTELEMETRY_PAUSES_CONFIGMAP" (printf "%s-pauses" $fullname)
  "RUNTELEMETRY_LOG_LEVEL" $root.Values.logLevel
  "RUNTELEMETRY_VERTEX_ENDPOINT" $root.Values.google.vertexEndpoint
  "RUNTELEMETRY_LOGGING_ENDPOINT" $root.Values.google.loggingEndpoint
-}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "runtelemetry.metadata" $this | nindent 2 }}
  {{- with $values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "runtelemetry.clusterMetadata" $this | nindent 2 }}
{{ include "runtelemetry.binding" $this }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "runtelemetry.metadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $fullname }}-{{ .component }}}
subjects:
  - {kind: ServiceAccount, name: {{ $fullname }}-{{ .component }}, namespace: {{ $root.Release.Namespace | quote }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "runtelemetry.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "runtelemetry.podsOf" $this | nindent 4 }}
  ports:
    - {name: {{ .portName }}, port: {{ .servicePort }}, targetPort: {{ .portName }}, appProtocol: https}
    - {name: metrics, port: 8080, targetPort: metrics, appProtocol: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "runtelemetry.metadata" $this | nindent 2 }}
spec:
  replicas: {{ .replicas }}
  strategy: {{ toJson .strategy }}
  selector:
    matchLabels:
      {{- include "runtelemetry.podsOf" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "runtelemetry.labels" $root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $fullname }}-{{ .component }}
      enableServiceLinks: false
      {{- include "runtelemetry.podSpec" (list $root $values) | nindent 6 }}
      {{- if $values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- if $values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson $values.topologySpreadConstraints }}
      {{- else }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "runtelemetry.podsOf" $this | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: {{ .component }}
          {{- include "runtelemetry.container" $root | nindent 10 }}
          args: [{{ .component }}, --port={{ .port }}, --metrics-port={{ .metricsPort }}{{ if $isMounted }}, --cert-dir=/tls{{ end }}]
          env:
            {{- range $name, $value := merge (dict) $values.env .env $commonEnv }}
            {{- if $value }}
            - {name: {{ quote $name }}, value: {{ replace "$" "$$" $value | toJson }}}
            {{- end }}
            {{- end }}
          ports:
            - {name: {{ .portName }}, containerPort: {{ .port }}}
            - {name: metrics, containerPort: {{ .metricsPort }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          {{- with .drainSeconds }}
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote . }}]}
          {{- end }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            {{- if $isMounted }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- if $isMounted }}
        - {name: tls, secret: {secretName: {{ include "runtelemetry.certificateSecret" $root }}}}
        {{- end }}
        - {name: tmp, emptyDir: {medium: Memory}}  # It holds the certificate's key.
{{- end }}
