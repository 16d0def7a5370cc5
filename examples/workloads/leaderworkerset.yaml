apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: rollouts
  labels:
    runtelemetry.dev/name: research
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      spec:
        containers:
          - name: trainer
            image: registry.example/trainer:1
            command: [python, train.py]
