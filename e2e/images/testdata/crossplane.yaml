# As much of an installed Crossplane as a runtime meets. The CRDs check nothing, so that the fleet must.
{apiVersion: v1, kind: Namespace, metadata: {name: crossplane-system}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functions.pkg.crossplane.io
spec:
  group: pkg.crossplane.io
  names: {kind: Function, plural: functions}
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functionrevisions.pkg.crossplane.io
spec:
  group: pkg.crossplane.io
  names: {kind: FunctionRevision, plural: functionrevisions}
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true, required: [type], properties: {type: {type: string}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deploymentruntimeconfigs.pkg.crossplane.io
spec:
  group: pkg.crossplane.io
  names: {kind: DeploymentRuntimeConfig, plural: deploymentruntimeconfigs}
  scope: Cluster
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imageconfigs.pkg.crossplane.io
spec:
  group: pkg.crossplane.io
  names: {kind: ImageConfig, plural: imageconfigs}
  scope: Cluster
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
