# Workers hold nothing on disk, so a Deployment will do. Replicas beyond the input's partition count stand by.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamer
data:
  streamer.yaml: |
    kafka:
      bootstrap_servers: kafka:9092
      input_topic: readings
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamer
spec:
  replicas: 2
  selector:
    matchLabels: {app: streamer}
  template:
    metadata:
      labels: {app: streamer}
    spec:
      terminationGracePeriodSeconds: 60 # time for the last checkpoint
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: streamer
          image: streamer:0.1.0 # build it from the Dockerfile and push it to your registry
          args: [run, --config, /etc/streamer/streamer.yaml]
          envFrom:
            - secretRef: {name: streamer} # STREAMER_REDIS__URL, and any other secret setting
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 2Gi} # one core serves, one trains
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/streamer, readOnly: true}
      volumes:
        - name: config
          configMap: {name: streamer}
---
# Headless, so that the name gives Prometheus every worker, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: streamer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: streamer}
  ports:
    - {name: http, port: 9464}
