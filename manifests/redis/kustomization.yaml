apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fnfleet-system
resources: [redis.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: fnfleet}
