# The roles take no connection but those below. The kubelet's probes and kubectl port-forward always pass.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: callers
  namespace: fnfleet-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fnfleet}
  policyTypes: [Ingress]
  ingress:
    # A caller's namespace must be let in, whatever its credentials. So must one that scrapes metrics.
    - from:
        - namespaceSelector:
            matchLabels: {fnfleet.dev/caller: "true"}
      ports: [{port: http}, {port: grpc}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents
  namespace: fnfleet-functions
spec:
  podSelector:
    matchExpressions: [{key: fnfleet.dev/fleet, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: fnfleet-system}
          podSelector:
            matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [worker, scheduler]}]
      ports: [{port: 9446}]
