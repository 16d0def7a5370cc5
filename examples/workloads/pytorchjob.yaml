apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: ddp
  labels:
    runtelemetry.dev/name: research
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example/trainer:1
              command: [torchrun, train.py]
    Worker:
      replicas: 3
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example/trainer:1
              command: [torchrun, train.py]
