# Porch's own Service, with a narrower selector. Its label lets the rest be applied first, and deleted without it.
apiVersion: v1
kind: Service
metadata:
  name: function-runner
  namespace: porch-system
  labels: {fnfleet.dev/borrowed: "true"}
spec:
  selector: {app: function-runner, app.kubernetes.io/name: fnfleet}
  ports:
    - {port: 9445, protocol: TCP, targetPort: 9445}
