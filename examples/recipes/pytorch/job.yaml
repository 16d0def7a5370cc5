apiVersion: batch/v1
kind: Job
metadata:
  name: pytorch
  labels:
    runtelemetry.dev/name: pytorch
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example.com/pytorch:1 # holds train.py, and torch and tensorboard
          command: [python, train.py] # The console can be throttled only where the command is written out.
          env:
            - {name: PYTHONUNBUFFERED, value: "1"}
