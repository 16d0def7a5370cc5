# kubectl apply -k examples/quickstart
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions: {order: fifo} # the RunTelemetry must exist before the Job's pod does
resources: [runtelemetry.yaml, job.yaml]
configMapGenerator:
  - {name: spirals-code, files: [train.py], options: {disableNameSuffixHash: true}}
