# Paths count from this file's folder. "make build" puts set-team into bin/.
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata:
  name: set-team
spec:
  command: [../bin/set-team]
  # Porch and Kptfiles name functions by image.
  matches:
    - image: example.com/fn/set-team
---
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata:
  name: shout
spec:
  protocol: stdio
  command: [tr, a-z, A-Z]
