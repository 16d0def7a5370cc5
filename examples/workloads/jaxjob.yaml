apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: pmap
  labels:
    runtelemetry.dev/name: research
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: jax
              image: registry.example/trainer:1
              command: [python, train.py]
