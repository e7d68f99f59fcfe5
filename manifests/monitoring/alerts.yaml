# Prometheus rules for one fleet: see docs/metrics.md. Every dispatcher has the same gauges, so those take max. Counters take sum.
groups:
  - name: fnfleet
    rules:
      - alert: FnfleetNoDispatcher
        expr: absent(fnfleet_redis_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher is scraped.
          description: Either none runs, so that no job is accepted, or Prometheus lacks its token or certificate.

      - alert: FnfleetRedisDown
        expr: fnfleet_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The dispatcher {{ $labels.instance }} cannot read Redis."
          description: New jobs are refused, and others wait. Run fnfleet doctor beside it.

      - alert: FnfleetNoWorker
        expr: max(fnfleet_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker runs.
          description: Jobs are accepted, and only wait.

      - alert: FnfleetNoScheduler
        expr: absent(sum(rate(fnfleet_scheduler_task_runs_total{result="ok"}[5m])) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No scheduler does its tasks, or none is scraped.
          description: Nothing collects pods and results, or builds source.

      - alert: FnfleetJobsRefused
        expr: sum by (code) (rate(fnfleet_dispatcher_submissions_total{code=~"ResourceExhausted|Unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs are refused with {{ $labels.code }}."
          description: A queue or Redis is full, or something is out of reach. The refusal that callers get names the cause.

      - alert: FnfleetSpaceLow
        expr: max by (function) (fnfleet_space_used_ratio) >= 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The jobs of {{ $labels.function }} take {{ $value | humanizePercentage }} of its space."
          description: New jobs are refused once it is full. Delete jobs, shorten spec.keep or --result-ttl, or raise --max-pool-bytes.

      - alert: FnfleetResultsFull
        expr: max by (function) (fnfleet_results_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The jobs of {{ $labels.function }} wait, as its results fill its space or Redis."
          description: New jobs are refused. Delete jobs, or shorten spec.keep or --result-ttl. fnfleet status names the limit.

      - alert: FnfleetFunctionFailing
        expr: |
          sum by (function) (rate(fnfleet_jobs_total{state="failed"}[5m]))
            / sum by (function) (rate(fnfleet_jobs_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the jobs of {{ $labels.function }} fail."
          description: See the fleet's page, or fnfleet jobs --state failed.

      - alert: FnfleetPodsNotStarting
        expr: max by (function) (fnfleet_start_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No pod of {{ $labels.function }} starts."
          description: fnfleet status gives the cause.

      - alert: FnfleetBacklogOld
        expr: max by (function) (fnfleet_backlog_age_seconds) > 300 unless on (function) fnfleet_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job of {{ $labels.function }} has waited for {{ $value | humanizeDuration }}."
          description: If all its slots are in use, raise pods.max or pods.concurrency. Otherwise add workers.

      - alert: FnfleetPauseForgotten
        expr: max by (function) (fnfleet_backlog_jobs) > 0 and on (function) fnfleet_paused == 1
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.function }} has been paused for hours, with jobs waiting."
          description: They fail at their deadline. Run fnfleet resume.
