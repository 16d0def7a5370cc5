apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: shared
  labels:
    runtelemetry.dev/name: research
spec:
  headGroupSpec:
    template:
      spec:
        containers:
          - name: ray-head
            image: registry.example/trainer:1
