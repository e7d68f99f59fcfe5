# The usual fleet, in Porch's two namespaces, with names that say whose its objects are.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../../fleet, ../../../redis]
patches:
  - target: {kind: Namespace}
    patch: "{$patch: delete, apiVersion: v1, kind: Namespace, metadata: {name: any}}"
  - target: {namespace: fnfleet-system}
    patch: "- {op: replace, path: /metadata/namespace, value: porch-system}"
  - target: {namespace: fnfleet-functions}
    patch: "- {op: replace, path: /metadata/namespace, value: porch-fn-system}"
transformers:
  - |
    apiVersion: builtin
    kind: PrefixTransformer
    metadata: {name: fnfleet}
    prefix: fnfleet-
    fieldSpecs:
      - {path: metadata/name, kind: Deployment}
      - {path: metadata/name, kind: StatefulSet}
      - {path: metadata/name, kind: Service}
      - {path: metadata/name, kind: ServiceAccount}
      - {path: metadata/name, kind: PodDisruptionBudget}
      - {path: metadata/name, kind: NetworkPolicy}
