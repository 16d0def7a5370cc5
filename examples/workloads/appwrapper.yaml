apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: queued
  labels:
    runtelemetry.dev/name: research
spec:
  components:
    - template:
        apiVersion: batch/v1
        kind: Job
        metadata:
          name: wrapped
        spec:
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: trainer
                  image: registry.example/trainer:1
                  command: [python, train.py]
