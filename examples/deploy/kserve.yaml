# Strop as a KServe runtime, and one service that uses it. It has not been applied to a cluster: see docs/deploy.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: strop
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  supportedModelFormats:
    - name: onnx
      version: "1"
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: registry.example/strop:latest
      args: [serve, /mnt/models, --host, 0.0.0.0, --port, "8080", --grpc-port, "9000"]
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
        runAsNonRoot: true
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: minilm
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 8
    model:
      modelFormat: {name: onnx}
      runtime: strop
      protocolVersion: v2
      # The folder holds minilm/1/model.onnx.
      storageUri: pvc://models/repository
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
