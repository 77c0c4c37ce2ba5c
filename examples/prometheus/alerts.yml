# Alert rules for `trueup reconcile --watch --metrics-listen IP:PORT`. They expect the watchers to be
# scraped under the job name `trueup`. Add this file to `rule_files` in prometheus.yml.
groups:
  - name: trueup
    rules:
      - alert: TrueupJobUnhealthy
        expr: max by (namespace, job_id) (trueup_watch_job_unhealthy) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.job_id }} is unhealthy. `trueup status` says why."

      # A suspension is somebody's choice, so it is left out.
      - alert: TrueupJobOutOfSync
        expr: max by (namespace, job_id) (trueup_watch_job_status{sync!~"in sync|suspended"}) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.job_id }} is not as git says. `trueup status` says why."

      - alert: TrueupSourceStale
        expr: trueup_watch_source_stale == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use its source, so no new commit is applied."

      # While either of these two fires, the alerts on jobs are silent.
      - alert: TrueupTargetDown
        expr: trueup_watch_target_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach its cluster."

      - alert: TrueupWatcherDown
        expr: up{job="trueup"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The watcher at {{ $labels.instance }} does not answer."
