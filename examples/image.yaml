# The same file works with --config, fnfleet apply and kubectl apply.
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata:
  name: shout
spec:
  protocol: stdio
  image: docker.io/library/busybox:1.37
  command: [tr, a-z, A-Z]
  resources:
    limits: {memory: 64Mi}
  pods: {min: 1, max: 4}
