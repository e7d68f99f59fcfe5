# Makes a fleet the runtime of Crossplane's Functions.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [port.yaml, rbac.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: fnfleet}

configMapGenerator:
  - name: fnfleet
    namespace: fnfleet-system
    behavior: merge
    literals:
      - FNFLEET_CROSSPLANE_LISTEN=:9443
      - FNFLEET_CROSSPLANE_TLS=secret:fnfleet-system/crossplane-tls
      - FNFLEET_CROSSPLANE_SERVICE=fnfleet-system/crossplane

patches:
  - target: {kind: Deployment, name: dispatcher}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: crossplane, containerPort: 9443}}
  # This port demands a certificate from Crossplane's authority, so it is open to every namespace.
  - target: {kind: NetworkPolicy, name: callers}
    patch: |
      - {op: add, path: /spec/ingress/-, value: {ports: [{port: crossplane}]}}
