# Schedulers copy this Service for each Function.
apiVersion: v1
kind: Service
metadata:
  name: crossplane
  namespace: fnfleet-system
spec:
  selector: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: dispatcher}
  ports:
    - {name: grpc, port: 9443, targetPort: crossplane, appProtocol: tls}
---
# Schedulers fill this with a certificate from Crossplane's authority.
apiVersion: v1
kind: Secret
metadata:
  name: crossplane-tls
  namespace: fnfleet-system
