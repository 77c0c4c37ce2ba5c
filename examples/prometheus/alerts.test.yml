# Run these with `promtool test rules alerts.test.yml`.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a job that stays unhealthy fires, and a short blip does not
    interval: 1m
    input_series:
      - series: 'trueup_watch_job_unhealthy{namespace="default",job_id="web"}'
        values: 0 1 1 1 1 0
      - series: 'trueup_watch_job_unhealthy{namespace="default",job_id="api"}'
        values: 0 1 0 1 0 0
    alert_rule_test:
      - eval_time: 3m
        alertname: TrueupJobUnhealthy
        exp_alerts:
          - exp_labels: { severity: critical, namespace: default, job_id: web }
            exp_annotations:
              summary: "default/web is unhealthy. `trueup status` says why."
      - eval_time: 5m
        alertname: TrueupJobUnhealthy

  - name: a job that is out of sync fires whatever its state, unless it is suspended
    interval: 1m
    input_series:
      - series: 'trueup_watch_job_status{namespace="default",job_id="web",health="healthy",sync="pending"}'
        values: 1x10 stale
      - series: 'trueup_watch_job_status{namespace="default",job_id="web",health="failed",sync="held"}'
        values: _x11 1x30
      - series: 'trueup_watch_job_status{namespace="default",job_id="api",health="healthy",sync="suspended"}'
        values: 1x40
      - series: 'trueup_watch_job_status{namespace="default",job_id="db",health="healthy",sync="in sync"}'
        values: 1x40
    alert_rule_test:
      - eval_time: 29m
        alertname: TrueupJobOutOfSync
      - eval_time: 31m
        alertname: TrueupJobOutOfSync
        exp_alerts:
          - exp_labels: { severity: warning, namespace: default, job_id: web }
            exp_annotations:
              summary: "default/web is not as git says. `trueup status` says why."

  - name: a watcher that cannot do its work fires
    interval: 1m
    input_series:
      - series: 'trueup_watch_source_stale{instance="a"}'
        values: 1x20
      - series: 'trueup_watch_target_up{instance="b"}'
        values: 0x20
      - series: 'up{job="trueup",instance="c"}'
        values: 0x20
      - series: 'up{job="other",instance="d"}'
        values: 0x20
    alert_rule_test:
      - eval_time: 16m
        alertname: TrueupSourceStale
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "a cannot use its source, so no new commit is applied."
      - eval_time: 16m
        alertname: TrueupTargetDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: b }
            exp_annotations:
              summary: "b cannot reach its cluster."
      - eval_time: 16m
        alertname: TrueupWatcherDown
        exp_alerts:
          - exp_labels: { severity: critical, job: trueup, instance: c }
            exp_annotations:
              summary: "The watcher at c does not answer."
