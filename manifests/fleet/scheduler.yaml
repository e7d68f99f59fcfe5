apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
  namespace: fnfleet-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: scheduler}
    spec:
      serviceAccountName: scheduler
      containers:
        - name: fnfleet
          args: [scheduler]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scheduler
  namespace: fnfleet-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: scheduler}
