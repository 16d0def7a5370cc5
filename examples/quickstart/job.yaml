apiVersion: batch/v1
kind: Job
metadata:
  name: spirals
  labels:
    runtelemetry.dev/name: quickstart # the only line that is about telemetry
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          # Any image with numpy and tensorboard will do, and the operator's own has both.
          image: registry.example.com/runtelemetry:0.2.0
          command: [python, /code/train.py]
          volumeMounts:
            - {name: code, mountPath: /code}
      volumes:
        - {name: code, configMap: {name: spirals-code}}
