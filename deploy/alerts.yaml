# Generated from the code by `TRIMTAB_UPDATE=1 cargo test`.
groups:
- name: trimtab
  rules:
  - alert: TrimtabDown
    expr: absent(trimtab_rollout_write_errors_total) and absent(trimtab_runners_reconciles_total)
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: No trimtab controller is being scraped.
  - alert: TrimtabNotReady
    expr: avg_over_time(trimtab_ready[5m]) < 0.5
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.instance }} cannot see the cluster or cannot work. Its /readyz says why."
  - alert: TrimtabNoLeader
    expr: max by (namespace, controller) (trimtab_leading) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "No replica of the {{ $labels.controller }} controller holds its Lease, so nothing is repaired."
  - alert: TrimtabReleaseUnavailable
    # A release that is only observed, or awaits its first approval, has no revision.
    expr: trimtab_release_available == 0 and trimtab_release_revision > 0
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.release }} is not available. Run: trimtab status {{ $labels.release }}"
  - alert: TrimtabRolloutStuck
    expr: trimtab_release_progressed == 0 unless trimtab_release_observed == 1
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.release }} has not rolled out. Run: trimtab status {{ $labels.release }}"
  - alert: TrimtabDriftRecurring
    expr: sum by (kind, manager) (increase(trimtab_drift_repairs_total[1h])) > 10
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.manager }} keeps changing a {{ $labels.kind }}. See the DriftRecurring events."
  - alert: TrimtabSyncStalled
    expr: trimtab_syncs_stalled == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The sync {{ $labels.name }} needs a person. Run: trimtab sync list"
  - alert: TrimtabSyncCannotFetch
    expr: trimtab_syncs_unreachable == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "The sync {{ $labels.name }} cannot reach its repository. Run: trimtab sync list"
  - alert: TrimtabPoolFailing
    expr: trimtab_runners_ready == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The pool {{ $labels.name }} is failing. Run: kubectl get runnerpools -A"
  - alert: TrimtabJobsWaiting
    expr: trimtab_runners_waiting_jobs > 0 and trimtab_runners_busy == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Jobs wait for the pool {{ $labels.name }}, and none runs. Run: kubectl get runnerpools -A"
