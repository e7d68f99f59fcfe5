# Outside the functions' namespace, a role has no right but those of redis-password.yaml, seal-keys.yaml and access.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dispatcher
  namespace: fnfleet-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: worker
  namespace: fnfleet-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: scheduler
  namespace: fnfleet-system
---
# To work out a function's pool: the versions of what its pods are made from, and its pull secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-resolve
  namespace: fnfleet-functions
rules:
  - {apiGroups: [""], resources: [secrets, configmaps, podtemplates], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets, serviceaccounts], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-resolve
  namespace: fnfleet-functions
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-resolve}
subjects:
  - {kind: ServiceAccount, name: dispatcher, namespace: fnfleet-system}
  - {kind: ServiceAccount, name: scheduler, namespace: fnfleet-system}
---
# To start and delete pods, claim spares, and learn why a pod does not start.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-pods
  namespace: fnfleet-functions
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, deletecollection]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  # To fetch and store functions' code, and to build it. These are the defaults of --artifact-secret and --package-secret.
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [fnfleet-artifacts, fnfleet-packages, serverless-package-registry-config]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-pods
  namespace: fnfleet-functions
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-pods}
subjects:
  - {kind: ServiceAccount, name: worker, namespace: fnfleet-system}
  - {kind: ServiceAccount, name: scheduler, namespace: fnfleet-system}
---
# To lead the controllers, report on functions and FunctionConfigs, and delete spares.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-control
  namespace: fnfleet-functions
rules:
  - {apiGroups: [fnfleet.dev], resources: [functions], verbs: [list, watch]}
  - {apiGroups: [fnfleet.dev], resources: [functions/status], verbs: [update]}
  - {apiGroups: [config.porch.kpt.dev], resources: [functionconfigs], verbs: [list, watch, patch]}
  - {apiGroups: [config.porch.kpt.dev], resources: [functionconfigs/status], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-control
  namespace: fnfleet-functions
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-control}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: fnfleet-system}
