apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: gang
  labels:
    runtelemetry.dev/name: research
spec:
  schedulerName: volcano
  minAvailable: 4
  tasks:
    - name: worker
      replicas: 4
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: trainer
              image: registry.example/trainer:1
              command: [python, train.py]
