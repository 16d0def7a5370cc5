apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels:
    runtelemetry.dev/name: research
spec:
  entrypoint: python tune.py
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers:
            - name: ray-head
              image: registry.example/trainer:1
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        template:
          spec:
            containers:
              - name: ray-worker
                image: registry.example/trainer:1
