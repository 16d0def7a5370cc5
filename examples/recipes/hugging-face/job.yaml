apiVersion: batch/v1
kind: Job
metadata:
  name: hugging-face
  labels:
    runtelemetry.dev/name: hugging-face
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example.com/hugging-face:1 # holds train.py, and transformers[torch] and tensorboard
          command: [python, train.py] # The console can be throttled only where the command is written out.
          env:
            - {name: PYTHONUNBUFFERED, value: "1"}
