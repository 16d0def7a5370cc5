apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
  labels:
    runtelemetry.dev/name: research
spec:
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: registry.example/trainer:1
              command: [mpirun, python, train.py]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: registry.example/trainer:1
              command: [/usr/sbin/sshd, -De]
