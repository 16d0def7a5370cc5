apiVersion: batch/v1
kind: Job
metadata:
  name: lightning
  labels:
    runtelemetry.dev/name: lightning
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example.com/lightning:1 # holds train.py, and lightning and tensorboard
          command: [python, train.py] # The console can be throttled only where the command is written out.
          env:
            - {name: PYTHONUNBUFFERED, value: "1"}
