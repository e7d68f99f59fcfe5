# kustomize build --enable-alpha-plugins --enable-exec examples/kustomize
resources:
  - service.yaml
transformers:
  - namespace.yaml
