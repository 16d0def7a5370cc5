{{- /* The whole path: the API server trusts and reaches the webhook, and a node can pull and start the agent. */ -}}
{{- if include "runtelemetry.runsHooks" . }}
{{- $this := list . "test" -}}
apiVersion: runtelemetry.dev/v1alpha1
kind: RunTelemetry
metadata:
  namespace: {{ .Values.tests.namespace | quote }}
  {{- include "runtelemetry.clusterMetadata" $this | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  storage: {url: "file:///delivered"}
  flushInterval: 1s
---
apiVersion: v1
kind: Pod
metadata:
  namespace: {{ .Values.tests.namespace | quote }}
  {{- include "runtelemetry.clusterMetadata" $this | nindent 2 }}
    runtelemetry.dev/name: {{ include "runtelemetry.fullname" . }}-test
    sidecar.istio.io/inject: "false"
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "runtelemetry.podSpec" (list . .Values.controller) | nindent 2 }}
  containers:
    - name: trainer
      {{- include "runtelemetry.container" . | nindent 6 }}
      {{- include "runtelemetry.hookResources" . | nindent 6 }}
      command:
        - python
        - -c
        - |
          import os, pathlib, sys, time
          if "RUNTELEMETRY_DIR" not in os.environ:
              sys.exit("Not injected: the API server cannot reach the webhook, or it does not see this namespace.")
          pathlib.Path(os.environ["RUNTELEMETRY_DIR"], "hello.txt").write_text("hello")
          for _ in range(120):
              if any(pathlib.Path("/delivered").rglob("hello.txt")):
                  sys.exit(0)
              time.sleep(1)
          sys.exit("Injected, but nothing was delivered: read the log of the container runtelemetry-agent.")
      volumeMounts:
        - {name: delivered, mountPath: /delivered}
  volumes:
    - {name: delivered, emptyDir: {}}
{{- end }}
