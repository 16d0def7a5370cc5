groups:
  - name: runtelemetry-operator
    rules:
      - alert: RunTelemetryControllerDown
        expr: absent(runtelemetry_status_writes_total)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The controller is not being scraped.
          description: Running jobs keep uploading, but status is stale and no Vertex instance is provisioned.
      - alert: RunTelemetryWebhookDown
        expr: absent(runtelemetry_admission_seconds_count)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the webhook is being scraped.
          description: New pods start with no agent, or in fail-closed namespaces are refused.
      - alert: RunTelemetryPodsRefused
        expr: sum by (policy) (runtelemetry_violations{refused="true"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Policy {{ $labels.policy }} refuses the pods of {{ $value }} workloads.
          description: They wait for ever. `runtelemetry status {{ $labels.policy }} -A` lists them, with the remedies.
      - alert: RunTelemetryPodsStuck
        expr: sum by (run_namespace, state) (runtelemetry_pods{state=~"blocked|unschedulable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods in {{ $labels.run_namespace }} are {{ $labels.state }}, and our containers may be why.
          description: "`runtelemetry status` gives the cause."
      - alert: RunTelemetryWebhookErrors
        expr: sum by (hook) (increase(runtelemetry_admissions_total{outcome="error"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The webhook's {{ $labels.hook }} hook is failing.
          description: Pods may be starting with no agent. Read the webhook's log.
      - alert: RunTelemetryWebhookSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(runtelemetry_admission_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Admission takes over a second.
          description: The API server gives up after three. Look at its own latency, and at the webhook's CPU.
      - alert: RunTelemetryStatusWritesFailing
        expr: sum(rate(runtelemetry_status_writes_total{outcome="failed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller cannot write status.
          description: Read its log. After an upgrade, see that the CRDs were upgraded too.
      - alert: RunTelemetryUninjectedPods
        expr: sum by (kind) (runtelemetry_uninjected_pods) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods that a {{ $labels.kind }} covers have no agent.
          description: Their telemetry goes nowhere. `runtelemetry status -A` names them.
      - alert: RunTelemetryImageCannotStart
        expr: max by (run_namespace, reason) (runtelemetry_injection_paused) > 0
        labels: {severity: critical}
        annotations:
          summary: The agent's image cannot start in {{ $labels.run_namespace }} ({{ $labels.reason }}).
          description: Injected pods there cannot start, and new ones get no agent. `runtelemetry status` has the error.
      - alert: RunTelemetryNotReady
        expr: sum by (kind) (runtelemetry_resources{ready!="True"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A {{ $labels.kind }} is not ready.
          description: "`runtelemetry status -A` says which, and why."
  - name: runtelemetry-delivery
    rules:
      - alert: RunTelemetrySinkFailing
        expr: sum by (run_namespace, sink) (runtelemetry_failing_pods) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.sink }} sink is failing in {{ $labels.run_namespace }}.
          description: Data waits in the pods, and is lost if they end. `runtelemetry status` shows the error.
      - alert: RunTelemetryLagging
        expr: max by (run_namespace, sink) (runtelemetry_lag_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.sink }} sink is {{ $value | humanizeDuration }} behind in {{ $labels.run_namespace }}.
          description: Raise its rate limit or quota, or log less with logInterval.
      - alert: RunTelemetryDataLost
        # The second half catches a series that appears with losses already in it.
        expr: |
          sum by (run_namespace, sink) (
            increase(runtelemetry_dropped_items_total[15m]) > 0
            or (runtelemetry_dropped_items_total > 0 unless runtelemetry_dropped_items_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.sink }} sink lost data in {{ $labels.run_namespace }}.
          description: "`runtelemetry status` says what was lost, and why."
      - alert: RunTelemetryPodsUnheard
        expr: sum by (run_namespace) (runtelemetry_pods{state=~"never_checked_in|silent"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods in {{ $labels.run_namespace }} do not check in.
          description: They get no quota and no new limits. Look for a NetworkPolicy between them and the controller.
      - alert: RunTelemetryAgentCrashLooping
        expr: sum by (run_namespace) (runtelemetry_pods{state="crash_looping"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Agents in {{ $labels.run_namespace }} are restarted again and again.
          description: Training goes on, but its data may not arrive. `runtelemetry status` gives the cause.

  - name: runtelemetry-training
    rules:
      - alert: RunTelemetryRunStalled
        expr: runtelemetry_run_health{health="Stalled"} > 0
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run }} in {{ $labels.run_namespace }} has stopped making steps.
          description: "`runtelemetry status {{ $labels.run }} -n {{ $labels.run_namespace }}` has the evidence."
      - alert: RunTelemetryRunNonFinite
        expr: runtelemetry_run_health{health="NonFinite"} > 0
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run }} in {{ $labels.run_namespace }} is at NaN or infinity.
          description: "`runtelemetry status {{ $labels.run }} -n {{ $labels.run_namespace }}` has the evidence."
      - alert: RunTelemetryRunSlowed
        expr: runtelemetry_run_health{health="Slowed"} > 0
        labels: {severity: info}
        annotations:
          summary: Run {{ $labels.run }} in {{ $labels.run_namespace }} is slower than it was.
          description: "`runtelemetry status {{ $labels.run }} -n {{ $labels.run_namespace }}` has the evidence."
