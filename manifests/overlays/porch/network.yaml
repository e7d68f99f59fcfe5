# Porch has no TLS and no credentials, so this is all that keeps other pods from its port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fnfleet-porch
  namespace: porch-system
  labels: {app.kubernetes.io/part-of: fnfleet}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: dispatcher}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: porch-server}
        - podSelector:
            matchLabels: {k8s-app: porch-controllers}
      ports: [{port: 9445}]
