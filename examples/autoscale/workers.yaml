apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
  namespace: fnfleet-system
spec:
  scaleTargetRef: {name: worker}
  minReplicaCount: 2
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # One worker for so many jobs. Those that run count too, or workers that keep up would be taken away.
        threshold: "100"
        # No number of workers helps a function that is paused, or whose pods do not start.
        query: |
          sum(
            max by (function) (fnfleet_backlog_jobs + fnfleet_leases)
              unless on (function) (fnfleet_paused == 1 or fnfleet_start_failing == 1)
          ) or vector(0)
