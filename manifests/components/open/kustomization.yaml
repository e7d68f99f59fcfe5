# Serves plaintext to whoever the NetworkPolicies let in, with every right: see docs/security.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/part-of=fnfleet}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            containers:
              - name: fnfleet
                env:
                  - {name: FNFLEET_INSECURE, value: "true"}
                  - {name: FNFLEET_TLS, value: ""}
                  - {name: FNFLEET_ACCESS, value: ""}
                  - {name: FNFLEET_CLIENT_TLS, value: ""}
                  - {name: FNFLEET_TOKEN_FILE, value: ""}
                startupProbe: {httpGet: {scheme: HTTP}}
                readinessProbe: {httpGet: {scheme: HTTP}}
                livenessProbe: {httpGet: {scheme: HTTP}}
  - target: {kind: Service, name: dispatcher, labelSelector: app.kubernetes.io/part-of=fnfleet}
    patch: |
      - {op: remove, path: /spec/ports/0/appProtocol}
      - {op: replace, path: /spec/ports/1/appProtocol, value: kubernetes.io/h2c}
