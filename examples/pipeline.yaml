# echo 4 | fnfleet run sum-of-squares --config examples/pipeline.yaml
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: sum-of-squares}
spec:
  steps:
    - function: count-to
    - {function: square, each: true}
    - function: sum
---
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: count-to}
spec:
  protocol: stdio
  command: [sh, -c, 'echo "[$(seq "$(cat)" | paste -sd, -)]"']
---
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: square}
spec:
  protocol: stdio
  command: [sh, -c, 'n=$(cat); echo $((n * n))']
---
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: sum}
spec:
  protocol: stdio
  command: [sh, -c, 'echo $(($(tr -d "[]" | tr , +)))']
