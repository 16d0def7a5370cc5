apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  labels:
    runtelemetry.dev/name: research
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: trainer
              image: registry.example/trainer:1
              command: [python, train.py]
