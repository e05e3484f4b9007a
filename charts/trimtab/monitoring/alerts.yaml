# Prometheus alerting rules. The chart adds TrimtabDown for each of its Deployments.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabNoLeader
        expr: sum by (name) (leader_election_master_status{job="trimtab"}) != 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.name }} has {{ $value }} leaders.'
          description: Without exactly one leader it does no work. Run `trimtab status`.
      - alert: TrimtabWatchStale
        expr: trimtab_informer_staleness_seconds{job="trimtab"} > 90
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The watch of {{ $labels.resource }} in cluster {{ $labels.cluster }} is stale.
          description: Decisions that need this watch are paused. `trimtab status` shows its last error.
      - alert: TrimtabWatchNotSynced
        expr: trimtab_informer_synced{job="trimtab"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Trimtab cannot list {{ $labels.resource }} in cluster {{ $labels.cluster }}.
          description: Most often a permission is missing. `trimtab status` shows the error.
      - alert: TrimtabReconcileErrors
        expr: rate(controller_runtime_reconcile_errors_total{job="trimtab"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller {{ $labels.controller }} keeps failing.
          description: The log names the object, and `trimtab why` shows its error.
      - alert: TrimtabHotLoop
        expr: increase(trimtab_reconcile_hot_loops_total{job="trimtab"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The controller {{ $labels.controller }} reconciled one object 100 times in 10 s.
          description: Two writers may be undoing each other's changes. The log names the object.
      - alert: TrimtabUndecodableObjects
        expr: trimtab_informer_undecodable_objects{job="trimtab"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} {{ $labels.resource }} cannot be decoded, and are skipped.'
          description: The log names them.
      - alert: TrimtabMetricsWithheld
        expr: trimtab_metrics_withheld{job="trimtab"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus gets no series of queues, quotas or namespaces.
          description: Its bearer token is missing, or may not get /metrics. The alerts on those series cannot fire.
      - alert: TrimtabNamespacesHalted
        expr: max(trimtab_tenancy_halted_namespaces{job="trimtab"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} namespaces are halted.'
          description: Nothing is copied into them. `kubectl hns tree -A` shows the missing parent or the cycle.
      - alert: TrimtabQuotaAlmostFull
        expr: |-
          max by (namespace, quota, resource) (
            trimtab_quota_used{job="trimtab"} / (trimtab_quota_hard{job="trimtab"} > 0)
          ) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The quota {{ $labels.namespace }}/{{ $labels.quota }} has used {{ $value | humanizePercentage }} of its {{ $labels.resource }}.
          description: '`kubectl hns hrq --tree -n {{ $labels.namespace }}` shows which namespaces use it.'
      - alert: TrimtabPodsWaitLong
        expr: max by (queue) (trimtab_queue_longest_wait_seconds{job="trimtab"}) > 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A pod in the queue {{ $labels.queue }} has waited for {{ $value | humanizeDuration }}.
          description: '`trimtab why` tells what it waits for.'
