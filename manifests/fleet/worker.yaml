apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: fnfleet-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: worker}
    spec:
      serviceAccountName: worker
      containers:
        - name: fnfleet
          args: [worker]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
  namespace: fnfleet-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: worker}
