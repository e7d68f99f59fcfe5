# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a fleet that is well, with two dispatchers and few failures
    interval: 1m
    input_series:
      - {series: 'fnfleet_redis_up{instance="a"}', values: 1x30}
      - {series: 'fnfleet_redis_up{instance="b"}', values: 1x30}
      - {series: 'fnfleet_workers{instance="a"}', values: 2x30}
      - {series: 'fnfleet_scheduler_task_runs_total{result="ok"}', values: 0+60x30}
      - {series: 'fnfleet_dispatcher_submissions_total{code="NotFound"}', values: 0+9x30}
      - {series: 'fnfleet_jobs_total{function="f", state="failed", instance="w1"}', values: 0+5x30}
      - {series: 'fnfleet_jobs_total{function="f", state="succeeded", instance="w2"}', values: 0+95x30}
      - {series: 'fnfleet_backlog_age_seconds{function="f", instance="a"}', values: 200x30}
      - {series: 'fnfleet_backlog_age_seconds{function="f", instance="b"}', values: 200x30}
      - {series: 'fnfleet_start_failing{function="f"}', values: 0x30}
      - {series: 'fnfleet_space_used_ratio{function="f", instance="a"}', values: 0.7x30}
      - {series: 'fnfleet_space_used_ratio{function="f", instance="b"}', values: 0.7x30}
      - {series: 'fnfleet_results_full{function="f"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a fleet in which all is wrong
    interval: 1m
    input_series:
      - {series: 'fnfleet_redis_up{instance="a"}', values: 0x300}
      - {series: 'fnfleet_workers{instance="b"}', values: 0x300}
      - {series: 'fnfleet_scheduler_task_runs_total{result="ok"}', values: 7x300}
      - {series: 'fnfleet_dispatcher_submissions_total{code="ResourceExhausted"}', values: 0+9x300}
      - {series: 'fnfleet_jobs_total{function="f", state="failed", instance="w1"}', values: 0+25x300}
      - {series: 'fnfleet_jobs_total{function="f", state="succeeded", instance="w2"}', values: 0+75x300}
      - {series: 'fnfleet_start_failing{function="f"}', values: 1x300}
      - {series: 'fnfleet_backlog_jobs{function="f"}', values: 5x300}
      - {series: 'fnfleet_backlog_age_seconds{function="f"}', values: 600x300}
      - {series: 'fnfleet_paused{function="f"}', values: 0x300}
      - {series: 'fnfleet_backlog_jobs{function="paused"}', values: 5x300}
      - {series: 'fnfleet_backlog_age_seconds{function="paused"}', values: 600x300}
      - {series: 'fnfleet_paused{function="paused"}', values: 1x300}
      - {series: 'fnfleet_space_used_ratio{function="filling"}', values: 0.85x300}
      - {series: 'fnfleet_results_full{function="filling"}', values: 0x300}
      - {series: 'fnfleet_results_full{function="f"}', values: 1x300}
    promql_expr_test:
      - expr: count by (alertname, function) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples:
          - {labels: '{alertname="FnfleetRedisDown"}', value: 1}
          - {labels: '{alertname="FnfleetNoWorker"}', value: 1}
          - {labels: '{alertname="FnfleetNoScheduler"}', value: 1}
          - {labels: '{alertname="FnfleetJobsRefused"}', value: 1}
          - {labels: '{alertname="FnfleetSpaceLow", function="filling"}', value: 1}
          - {labels: '{alertname="FnfleetResultsFull", function="f"}', value: 1}
          - {labels: '{alertname="FnfleetFunctionFailing", function="f"}', value: 1}
          - {labels: '{alertname="FnfleetPodsNotStarting", function="f"}', value: 1}
          - {labels: '{alertname="FnfleetBacklogOld", function="f"}', value: 1}
          - {labels: '{alertname="FnfleetPauseForgotten", function="paused"}', value: 1}
    alert_rule_test:
      - alertname: FnfleetFunctionFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, function: f}
            exp_annotations: {summary: 25% of the jobs of f fail., description: "See the fleet's page, or fnfleet jobs --state failed."}

  - name: a fleet that is not scraped
    interval: 1m
    input_series:
      - {series: 'fnfleet_scheduler_task_runs_total{result="ok"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{alertname="FnfleetNoDispatcher"}', value: 1}]
