apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: mirrored
  labels:
    runtelemetry.dev/name: research
spec:
  tfReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example/trainer:1
              command: [python, train.py]
