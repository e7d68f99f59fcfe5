# A fleet that runs Crossplane's Functions: see docs/crossplane-runtime.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../fleet, ../../redis]
components: [../../components/crossplane]

# With the fleet's own CRD, "kubectl get functions" would no longer mean Crossplane's.
patches:
  - target: {kind: CustomResourceDefinition}
    patch: "{$patch: delete, apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: any}}"
