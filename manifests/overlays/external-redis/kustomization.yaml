# A fleet on a Redis that you run. Its URL is the key "url" of the Secret "redis" in fnfleet-system.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../fleet]
patches:
  - target: {kind: Deployment}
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
                  - name: FNFLEET_REDIS
                    valueFrom:
                      secretKeyRef: {name: redis, key: url}
                  - {name: FNFLEET_REDIS_PASSWORD_FILE, value: ""}
