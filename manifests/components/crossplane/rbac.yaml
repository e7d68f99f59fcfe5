# To follow Crossplane's Functions, and report on their revisions.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fnfleet-crossplane
rules:
  - {apiGroups: [pkg.crossplane.io], resources: [functions, functionrevisions, deploymentruntimeconfigs, imageconfigs], verbs: [list, watch]}
  - {apiGroups: [pkg.crossplane.io], resources: [functionrevisions/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fnfleet-crossplane
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fnfleet-crossplane}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: fnfleet-system}
---
# To issue a certificate that Crossplane trusts.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-authority
  namespace: crossplane-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [crossplane-root-ca], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-authority
  namespace: crossplane-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-authority}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: fnfleet-system}
---
# To keep that certificate, and a Service for each Function.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-publish
  namespace: fnfleet-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [crossplane-tls], verbs: [get, update]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-publish
  namespace: fnfleet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-publish}
subjects:
  - {kind: ServiceAccount, name: scheduler, namespace: fnfleet-system}
---
# To serve with the certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnfleet-serve
  namespace: fnfleet-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [crossplane-tls], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnfleet-serve
  namespace: fnfleet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fnfleet-serve}
subjects:
  - {kind: ServiceAccount, name: dispatcher, namespace: fnfleet-system}
