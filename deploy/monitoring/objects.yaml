# Generated from the code by `TRIMTAB_UPDATE=1 cargo test`.
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
  namespace: trimtab-system
spec:
  endpoints:
  - honorLabels: true
    port: metrics
  selector:
    matchLabels:
      app.kubernetes.io/name: trimtab
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  labels:
    app.kubernetes.io/name: trimtab
  name: trimtab
  namespace: trimtab-system
spec:
  groups:
  - name: trimtab
    rules:
    - alert: TrimtabDown
      annotations:
        summary: No trimtab controller is being scraped.
      expr: >-
        absent(trimtab_rollout_write_errors_total) and
        absent(trimtab_runners_reconciles_total)
      for: 10m
      labels:
        severity: critical
    - alert: TrimtabNotReady
      annotations:
        summary: "{{ $labels.instance }} cannot see the cluster or cannot work. Its /readyz says why."
      expr: avg_over_time(trimtab_ready[5m]) < 0.5
      for: 2m
      labels:
        severity: critical
    - alert: TrimtabNoLeader
      annotations:
        summary: >-
          No replica of the {{ $labels.controller }} controller holds its Lease, so
          nothing is repaired.
      expr: max by (namespace, controller) (trimtab_leading) == 0
      for: 5m
      labels:
        severity: critical
    - alert: TrimtabReleaseUnavailable
      annotations:
        summary: "{{ $labels.release }} is not available. Run: trimtab status {{ $labels.release }}"
      expr: trimtab_release_available == 0 and trimtab_release_revision > 0
      for: 15m
      labels:
        severity: critical
    - alert: TrimtabRolloutStuck
      annotations:
        summary: "{{ $labels.release }} has not rolled out. Run: trimtab status {{ $labels.release }}"
      expr: trimtab_release_progressed == 0 unless trimtab_release_observed == 1
      for: 1h
      labels:
        severity: warning
    - alert: TrimtabDriftRecurring
      annotations:
        summary: "{{ $labels.manager }} keeps changing a {{ $labels.kind }}. See the DriftRecurring events."
      expr: sum by (kind, manager) (increase(trimtab_drift_repairs_total[1h])) > 10
      for: 30m
      labels:
        severity: warning
    - alert: TrimtabSyncStalled
      annotations:
        summary: "The sync {{ $labels.name }} needs a person. Run: trimtab sync list"
      expr: trimtab_syncs_stalled == 1
      for: 15m
      labels:
        severity: warning
    - alert: TrimtabSyncCannotFetch
      annotations:
        summary: "The sync {{ $labels.name }} cannot reach its repository. Run: trimtab sync list"
      expr: trimtab_syncs_unreachable == 1
      for: 30m
      labels:
        severity: warning
    - alert: TrimtabPoolFailing
      annotations:
        summary: "The pool {{ $labels.name }} is failing. Run: kubectl get runnerpools -A"
      expr: trimtab_runners_ready == 0
      for: 10m
      labels:
        severity: warning
    - alert: TrimtabJobsWaiting
      annotations:
        summary: "Jobs wait for the pool {{ $labels.name }}, and none runs. Run: kubectl get runnerpools -A"
      expr: trimtab_runners_waiting_jobs > 0 and trimtab_runners_busy == 0
      for: 15m
      labels:
        severity: warning
