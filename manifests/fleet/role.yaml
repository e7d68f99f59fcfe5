# What the three roles' Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations:
        fnfleet.dev/agent-image: fnfleet:local
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fnfleet}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: fnfleet
          image: fnfleet:local
          envFrom:
            - configMapRef: {name: fnfleet}
          env:
            - name: FNFLEET_AGENT_IMAGE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['fnfleet.dev/agent-image']"}
          ports:
            - {name: http, containerPort: 9444}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 330
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            timeoutSeconds: 5
