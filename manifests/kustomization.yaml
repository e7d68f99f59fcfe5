# A whole fleet, with a Redis of its own: see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [fleet, redis]
