# Its owner has done nothing about telemetry: the policy alone covers it.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {team: ml}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: resnet
  namespace: vision
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example/trainer:1
          command: [python, train.py]
