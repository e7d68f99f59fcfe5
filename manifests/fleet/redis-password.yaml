# The password of the bundled Redis, under the key "password". The first role to start puts one in, which Redis waits
# for, and applying this again leaves that there.
apiVersion: v1
kind: Secret
metadata:
  name: fnfleet-redis
  namespace: fnfleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-redis
  namespace: fnfleet-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [fnfleet-redis], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-redis
  namespace: fnfleet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-redis}
subjects:
  - {kind: ServiceAccount, name: dispatcher, namespace: fnfleet-system}
  - {kind: ServiceAccount, name: worker, namespace: fnfleet-system}
  - {kind: ServiceAccount, name: scheduler, namespace: fnfleet-system}
