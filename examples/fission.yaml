# A function as Fission takes it. Its environment is an image, so the fleet needs Docker or Kubernetes.
apiVersion: fission.io/v1
kind: Environment
metadata:
  name: node
spec:
  version: 3
  poolsize: 2
  runtime:
    image: ghcr.io/fission/node-env
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: greet
spec:
  environment: {name: node}
  deployment:
    type: literal
    # module.exports = async () => ({ status: 200, body: "Hello!\n" });
    literal: bW9kdWxlLmV4cG9ydHMgPSBhc3luYyAoKSA9PiAoeyBzdGF0dXM6IDIwMCwgYm9keTogIkhlbGxvIVxuIiB9KTsK
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: greet
spec:
  environment: {name: node}
  package:
    packageref: {name: greet}
  concurrency: 4
  requestsPerPod: 8
  functionTimeout: 10
