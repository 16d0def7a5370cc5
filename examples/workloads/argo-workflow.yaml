apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: pipeline
  labels:
    runtelemetry.dev/name: research
spec:
  entrypoint: train
  templates:
    - name: train
      container:
        image: registry.example/trainer:1
        command: [python, train.py]
