apiVersion: fn.kpt.dev/v1alpha1
kind: SetNamespace
metadata:
  name: to-prod
  annotations:
    config.kubernetes.io/function: |
      exec:
        path: fnfleet
        args: [run, set-namespace]
namespace: prod
