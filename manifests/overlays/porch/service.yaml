# Porch's own Service, with a narrower selector. It lacks the label app.kubernetes.io/part-of, so that
# removing the fleet by that label leaves it.
apiVersion: v1
kind: Service
metadata:
  name: function-runner
  namespace: porch-system
spec:
  selector: {app: function-runner, app.kubernetes.io/name: fnfleet}
  ports:
    - {port: 9445, protocol: TCP, targetPort: 9445}
