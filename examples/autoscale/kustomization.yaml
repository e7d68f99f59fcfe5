# A fleet whose workers KEDA scales on the backlog: see docs/metrics.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../manifests, workers.yaml]
patches:
  # Otherwise each kubectl apply would undo the scaling.
  - target: {kind: Deployment, name: worker}
    patch: |
      - {op: remove, path: /spec/replicas}
