apiVersion: v1
kind: Service
metadata:
  name: torchrun # It gives the first pod the address torchrun-0.torchrun.
spec:
  clusterIP: None
  selector:
    batch.kubernetes.io/job-name: torchrun
---
apiVersion: batch/v1
kind: Job
metadata:
  name: torchrun
  labels:
    runtelemetry.dev/name: torchrun
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      subdomain: torchrun
      containers:
        - name: trainer
          image: registry.example.com/pytorch:1 # holds train.py and torch
          command:
            - torchrun
            - --nnodes=4
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=torchrun-0.torchrun
            - train.py
