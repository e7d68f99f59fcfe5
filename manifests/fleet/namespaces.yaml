apiVersion: v1
kind: Namespace
metadata:
  name: fnfleet-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Function resources, their pods, and the Secrets and ConfigMaps that those use.
apiVersion: v1
kind: Namespace
metadata:
  name: fnfleet-functions
  labels:
    pod-security.kubernetes.io/enforce: restricted
