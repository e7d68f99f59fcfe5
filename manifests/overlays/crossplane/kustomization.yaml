# A fleet that runs Crossplane's Functions: see docs/crossplane-runtime.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../fleet, ../../redis]
components: [../../components/crossplane]
