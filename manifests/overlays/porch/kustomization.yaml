# A fleet in place of kpt Porch's function runner: see docs/porch.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [moved, service.yaml, network.yaml]

# The runner's flags, as Porch's own manifest sets them.
configMapGenerator:
  - name: fnfleet
    namespace: porch-system
    behavior: merge
    literals:
      - FNFLEET_NAMESPACE=
      - FNFLEET_REDIS=redis://fnfleet-redis.porch-system.svc.cluster.local:6379
      - FNFLEET_REDIS_PASSWORD_FILE=secret:porch-system/fnfleet-redis
      - FNFLEET_SEAL_KEYS=secret:porch-system/fnfleet-seal-keys
      - FNFLEET_TLS=secret:porch-system/fnfleet-tls
      - FNFLEET_ACCESS=secret:porch-system/fnfleet-access
      - FNFLEET_CLIENT_TLS=secret:porch-system/fnfleet-tls
      - FNFLEET_TOKEN_FILE=secret:porch-system/fnfleet-access
      # Porch's Service leads to the pods' port 9445 by number, so the fleet's own moves aside.
      - FNFLEET_PORCH_LISTEN=:9445
      - FNFLEET_LISTEN=:9447
      - FNFLEET_SERVER=127.0.0.1:9447
      # This allows Porch's port. The others keep their TLS and their callers.
      - FNFLEET_INSECURE=true
      - FNFLEET_POD_NAMESPACE=porch-fn-system
      - FNFLEET_POD_START_TIMEOUT=1m
      - FNFLEET_FUNCTIONS=/home/nonroot/functions
      - FNFLEET_MAX_REQUEST_BODY_SIZE=6291456
      - FNFLEET_MAX_PARALLEL_PODS_PER_FUNCTION=2
      - FNFLEET_MAX_WAITLIST_LENGTH=1
      - OTEL_SERVICE_NAME=porch-function-runner

patches:
  - path: dispatcher.yaml
  - path: binaries.yaml
  - target: {kind: NetworkPolicy, name: fnfleet-callers}
    patch: |
      - {op: add, path: /spec/ingress/0/ports/-, value: {port: metrics}}
  - target: {kind: NetworkPolicy, name: fnfleet-agents}
    patch: |
      - {op: replace, path: /spec/ingress/0/from/0/namespaceSelector/matchLabels/kubernetes.io~1metadata.name, value: porch-system}
  # For --enable-private-registries.
  - target: {kind: Role, name: fnfleet-control}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [secrets], resourceNames: [auth-secret], verbs: [create, patch]}}

# Kustomize does not follow a RoleBinding's subjects into another namespace.
replacements:
  - source: {kind: ServiceAccount, name: fnfleet-dispatcher, fieldPath: metadata.name}
    targets:
      - {select: {kind: RoleBinding, name: fnfleet-resolve}, fieldPaths: ["subjects.[name=dispatcher].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-seal}, fieldPaths: ["subjects.[name=dispatcher].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-tls}, fieldPaths: ["subjects.[name=dispatcher].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-redis}, fieldPaths: ["subjects.[name=dispatcher].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-access}, fieldPaths: ["subjects.[name=dispatcher].name"]}
  - source: {kind: ServiceAccount, name: fnfleet-worker, fieldPath: metadata.name}
    targets:
      - {select: {kind: RoleBinding, name: fnfleet-pods}, fieldPaths: ["subjects.[name=worker].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-seal}, fieldPaths: ["subjects.[name=worker].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-tls}, fieldPaths: ["subjects.[name=worker].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-redis}, fieldPaths: ["subjects.[name=worker].name"]}
  - source: {kind: ServiceAccount, name: fnfleet-scheduler, fieldPath: metadata.name}
    targets:
      - {select: {kind: RoleBinding, namespace: porch-fn-system}, fieldPaths: ["subjects.[name=scheduler].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-tls}, fieldPaths: ["subjects.[name=scheduler].name"]}
      - {select: {kind: RoleBinding, name: fnfleet-redis}, fieldPaths: ["subjects.[name=scheduler].name"]}
  - source: {kind: ServiceAccount, name: fnfleet-scheduler, fieldPath: metadata.namespace}
    targets: [{select: {kind: RoleBinding}, fieldPaths: [subjects.*.namespace]}]
