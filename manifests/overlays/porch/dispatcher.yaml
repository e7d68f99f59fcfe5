# Dispatchers have the runner's ports, and its label, which the Service's selector may keep
# whatever is applied over it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnfleet-dispatcher
  namespace: porch-system
spec:
  template:
    metadata:
      labels: {app: function-runner}
    spec:
      containers:
        - name: fnfleet
          ports:
            - {name: porch, containerPort: 9445}
            - {name: grpc, containerPort: 9447}
            - {name: metrics, containerPort: 9464}
          env:
            - {name: OTEL_METRICS_EXPORTER, value: prometheus}
            - {name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0}
