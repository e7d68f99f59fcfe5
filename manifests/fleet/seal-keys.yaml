# The keys that seal inputs and results in Redis. The first role to start puts one in, and applying this
# again leaves that there.
apiVersion: v1
kind: Secret
metadata:
  name: fnfleet-seal-keys
  namespace: fnfleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-seal
  namespace: fnfleet-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [fnfleet-seal-keys], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-seal
  namespace: fnfleet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-seal}
subjects:
  - {kind: ServiceAccount, name: dispatcher, namespace: fnfleet-system}
  - {kind: ServiceAccount, name: worker, namespace: fnfleet-system}
