apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: slices
  labels:
    runtelemetry.dev/name: research
spec:
  replicatedJobs:
    - name: slice
      replicas: 2
      template:
        spec:
          completionMode: Indexed
          completions: 4
          parallelism: 4
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: trainer
                  image: registry.example/trainer:1
                  command: [python, train.py]
