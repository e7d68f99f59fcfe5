# Workers copy the binaries that FunctionConfigs name out of the runner's image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnfleet-worker
  namespace: porch-system
spec:
  template:
    spec:
      initContainers:
        - name: binaries
          image: docker.io/nephio/porch-function-runner:latest
          imagePullPolicy: IfNotPresent
          command: [cp, -RL, /home/nonroot/functions/., /functions]
          volumeMounts:
            - {name: functions, mountPath: /functions}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: fnfleet
          volumeMounts:
            - {name: functions, mountPath: /home/nonroot/functions, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: functions, emptyDir: {}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
