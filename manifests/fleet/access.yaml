# The roles' certificate. The first role to start issues one, and applying this again leaves that there.
apiVersion: v1
kind: Secret
metadata:
  name: fnfleet-tls
  namespace: fnfleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-tls
  namespace: fnfleet-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [fnfleet-tls], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-tls
  namespace: fnfleet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-tls}
subjects:
  - {kind: ServiceAccount, name: dispatcher, namespace: fnfleet-system}
  - {kind: ServiceAccount, name: worker, namespace: fnfleet-system}
  - {kind: ServiceAccount, name: scheduler, namespace: fnfleet-system}
---
# The callers, under the key "access.yaml". The first dispatcher lists an administrator, whose token is under "token".
apiVersion: v1
kind: Secret
metadata:
  name: fnfleet-access
  namespace: fnfleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-access
  namespace: fnfleet-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [fnfleet-access], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-access
  namespace: fnfleet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-access}
subjects:
  - {kind: ServiceAccount, name: dispatcher, namespace: fnfleet-system}
