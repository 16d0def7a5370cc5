apiVersion: batch/v1
kind: Job
metadata:
  name: composer
  labels:
    runtelemetry.dev/name: composer
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example.com/composer:1 # holds train.py, and mosaicml[tensorboard]
          command: [composer, train.py] # The console can be throttled only where the command is written out.
          env:
            - {name: PYTHONUNBUFFERED, value: "1"}
