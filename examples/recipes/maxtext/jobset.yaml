# The parts of XPK's JobSet that matter to RunTelemetry, for `runtelemetry explain`. XPK creates the real one.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: llama
  labels:
    xpk.google.com/workload: llama
spec:
  replicatedJobs:
    - name: slice-job
      replicas: 1
      template:
        spec:
          completionMode: Indexed
          completions: 4
          parallelism: 4
          backoffLimit: 0
          template:
            metadata:
              labels:
                xpk.google.com/workload: llama
            spec:
              restartPolicy: Never
              hostNetwork: true
              containers:
                - name: jax-tpu
                  image: registry.example.com/maxtext:1
                  command:
                    - bash
                    - -c
                    - >-
                      python3 -m maxtext.trainers.pre_train.train run_name=llama
                      base_output_directory=gs://my-bucket/out enable_goodput_recording=true monitor_goodput=true
                  resources:
                    limits: {google.com/tpu: 4}
