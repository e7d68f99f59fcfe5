# As much of an installed Porch as a function runner meets. The CRD checks nothing, so that the fleet must.
{apiVersion: v1, kind: Namespace, metadata: {name: porch-system}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: porch-fn-system}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functionconfigs.config.porch.kpt.dev
spec:
  group: config.porch.kpt.dev
  names: {kind: FunctionConfig, plural: functionconfigs}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: Service
metadata: {name: function-runner, namespace: porch-system}
spec:
  selector: {app: function-runner}
  ports: [{port: 9445}]
---
apiVersion: v1
kind: PodTemplate
metadata: {name: base-pod-template, namespace: porch-fn-system}
template:
  metadata:
    labels: {made-from: base}
  spec:
    initContainers:
      - {name: install, image: localhost/absent, volumeMounts: [{name: server, mountPath: /out}]}
    containers:
      - name: function
        image: localhost/absent
        command: [/server/run]
        env: [{name: FROM, value: template}]
        livenessProbe: {exec: {command: [/server/probe]}}
        volumeMounts: [{name: server, mountPath: /server}]
    volumes: [{name: server, emptyDir: {}}]
