# Everything but Redis.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crds
  - namespaces.yaml
  - rbac.yaml
  - redis-password.yaml
  - seal-keys.yaml
  - access.yaml
  - dispatcher.yaml
  - worker.yaml
  - scheduler.yaml
  - network.yaml
labels:
  - pairs: {app.kubernetes.io/part-of: fnfleet}
patches:
  - path: role.yaml
    target: {kind: Deployment}
configurations: [agent-image.yaml]

# Every role takes these variables, and ignores those of the others. Changing one restarts the roles.
configMapGenerator:
  - name: fnfleet
    namespace: fnfleet-system
    literals:
      - FNFLEET_BACKEND=kubernetes
      - FNFLEET_NAMESPACE=fnfleet-functions
      - FNFLEET_REDIS=redis://redis.fnfleet-system.svc.cluster.local:6379
      - FNFLEET_REDIS_PASSWORD_FILE=secret:fnfleet-system/fnfleet-redis
      - FNFLEET_REDIS_WAIT=5m
      - FNFLEET_SEAL_KEYS=secret:fnfleet-system/fnfleet-seal-keys
      - FNFLEET_POD_START_TIMEOUT=5m
      - FNFLEET_HTTP=:9444
      - FNFLEET_LISTEN=:9445
      - FNFLEET_TLS=secret:fnfleet-system/fnfleet-tls
      - FNFLEET_ACCESS=secret:fnfleet-system/fnfleet-access
      # For the client commands, in a dispatcher's container.
      - FNFLEET_CLIENT_TLS=secret:fnfleet-system/fnfleet-tls
      - FNFLEET_TOKEN_FILE=secret:fnfleet-system/fnfleet-access
