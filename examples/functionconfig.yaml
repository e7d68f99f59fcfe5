# kpt Porch's form of a definition. The path counts from --functions.
apiVersion: config.porch.kpt.dev/v1alpha1
kind: FunctionConfig
metadata:
  name: set-team
spec:
  image: set-team
  prefixes: [""]
  binaryExecutor:
    tags: [v1.0.0]
    path: set-team
