# Add this file to Prometheus's `rule_files`, or put its `groups` in a PrometheusRule's spec.
groups:
  - name: towline
    rules:
      - alert: TowlineControllerNotReady
        expr: min by (namespace, controller) (towline_controller_condition{condition="Ready"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.controller }} is not being served. `towline status` says why."
      # Only a watcher has the metric above.
      - alert: TowlineNoWatcher
        expr: absent(towline_controller_condition)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No watcher reports a controller.
      - alert: TowlineParentsFailed
        expr: sum by (namespace, controller) (towline_parents{state="Failed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} parents of {{ $labels.controller }} have failed. See `towline explain`."
      - alert: TowlineQueueGrowing
        expr: |
          max by (namespace, controller) (towline_queue_age_seconds) > 60
          and max by (namespace, controller) (deriv(towline_queue_age_seconds[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Parents of {{ $labels.controller }} wait longer and longer for their turn."
      - alert: TowlineDeletesHeld
        expr: sum by (namespace, controller) (towline_held{what="deletes"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A release of {{ $labels.controller }} would delete {{ $value }} precious objects. Roll back, or approve it."
      - alert: TowlineFieldsWouldBeErased
        expr: sum by (namespace, controller) (towline_held{what="parents"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} parents of {{ $labels.controller }} hold a field that their CRD has dropped. Put it back before anyone writes to them."
      - alert: TowlineRolloutHalted
        expr: max by (namespace, controller) (towline_release_phase{phase="Halted"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.controller }} has halted. `towline rollout` says where."
      - alert: TowlineSeveralBuilds
        expr: max by (namespace, controller) (towline_builds{state="standby"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Different builds of {{ $labels.controller }} run under one revision."
