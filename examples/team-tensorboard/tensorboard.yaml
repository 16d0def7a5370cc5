# One TensorBoard for all the runs below a folder of a bucket, new ones included.
#
#   kubectl apply -f examples/team-tensorboard/tensorboard.yaml
#   kubectl port-forward service/team-tensorboard 6006
#
# TensorBoard has no login: whoever can reach the Service can see every run. So it stays a ClusterIP.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: team-tensorboard
spec:
  replicas: 1
  selector:
    matchLabels: {app: team-tensorboard}
  template:
    metadata:
      labels: {app: team-tensorboard}
    spec:
      automountServiceAccountToken: false # A URL needs no access to the cluster.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tensorboard
          image: registry.example.com/runtelemetry:0.2.0
          args:
            - open
            - s3://telemetry/research # Add --endpoint=URL for a store other than Amazon S3.
            - --cache-gib=8
            - --port=6006
            - --
            - --bind_all
          env:
            - {name: XDG_CACHE_HOME, value: /tmp/cache}
          envFrom:
            - secretRef: {name: s3-read-keys} # The keys need only list and read. Leave this out with workload identity.
          ports:
            - {name: http, containerPort: 6006}
          readinessProbe:
            httpGet: {path: /data/environment, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi, ephemeral-storage: 10Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 10Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: team-tensorboard
spec:
  type: ClusterIP
  selector: {app: team-tensorboard}
  ports:
    - {name: http, port: 6006, targetPort: http}
