apiVersion: batch/v1
kind: Job
metadata:
  name: indexed
  labels:
    runtelemetry.dev/name: research
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example/trainer:1
          command: [python, train.py]
