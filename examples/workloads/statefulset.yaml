apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: learners
  labels:
    runtelemetry.dev/name: research
spec:
  replicas: 2
  serviceName: learners
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: learners}
  template:
    metadata:
      labels: {app: learners}
    spec:
      containers:
        - name: trainer
          image: registry.example/trainer:1
          command: [python, train.py]
