apiVersion: sagemaker.amazonaws.com/v1
kind: HyperPodPyTorchJob
metadata:
  name: fsdp
  labels:
    runtelemetry.dev/name: research
spec:
  nprocPerNode: "8"
  replicaSpecs:
    - name: pods
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example/trainer:1
              command: [hyperpodrun, train.py]
