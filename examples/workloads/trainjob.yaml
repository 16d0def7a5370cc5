apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: finetune
  labels:
    runtelemetry.dev/name: research
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 4
    image: registry.example/trainer:1
    command: [torchrun, train.py]
