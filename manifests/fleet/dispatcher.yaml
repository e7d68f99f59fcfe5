apiVersion: apps/v1
kind: Deployment
metadata:
  name: dispatcher
  namespace: fnfleet-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: dispatcher}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: dispatcher}
    spec:
      serviceAccountName: dispatcher
      containers:
        - name: fnfleet
          args: [dispatcher]
          ports:
            - {name: grpc, containerPort: 9445}
          # It goes on accepting until every node has taken it out of the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dispatcher
  namespace: fnfleet-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: dispatcher}
---
apiVersion: v1
kind: Service
metadata:
  name: dispatcher
  namespace: fnfleet-system
spec:
  selector: {app.kubernetes.io/name: fnfleet, app.kubernetes.io/component: dispatcher}
  ports:
    - {name: http, port: 9444, targetPort: http, appProtocol: https}
    - {name: grpc, port: 9445, targetPort: grpc, appProtocol: tls}
