# Prometheus alert rules for tmsrd. They expect a scrape job named tmsrd. docs/monitoring.md explains them.
# The waits suit intervals of up to 10 minutes.
groups:
  - name: tmsrd
    rules:
      - alert: TmsrdDown
        expr: up{job="tmsrd"} == 0 or absent(up{job="tmsrd"})
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: tmsrd does not answer. See `journalctl -u tmsrd`.

      - alert: TmsrdFailing
        expr: tmsrd_problems{effect="failing"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No estimate is being made or kept, at the stage {{ $labels.stage }}. Run `tmsrd status`.

      - alert: TmsrdDegraded
        expr: tmsrd_problems{effect="degraded"} > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: The stage {{ $labels.stage }} has a lasting problem. Run `tmsrd status`.

      - alert: TmsrdRestarting
        expr: changes(tmsrd_start_time_seconds[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: tmsrd keeps restarting. See `journalctl -u tmsrd`.

      - alert: TmsrdCollectorRestarting
        expr: increase(tmsrd_collector_restarts_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The collector {{ $labels.collector }} keeps failing. See `journalctl -u tmsrd`.

      - alert: TmsrdDeviceDown
        expr: tmsrd_snmp_device_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} cannot be polled. Run `tmsrd status` for the cause."

      - alert: TmsrdExporterSilent
        expr: tmsrd_flow_exporter_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No flows come from {{ $labels.exporter }}. Check its export, and the path.

      - alert: TmsrdReadingsMissing
        expr: tmsrd_readings_present / tmsrd_readings_expected < 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Estimates rest on {{ $value | humanizePercentage }} of the usual readings. Run `tmsrd status`.

      - alert: TmsrdFlowsDisagreeWithCounters
        expr: tmsrd_flow_counter_ratio < 0.8 or tmsrd_flow_counter_ratio > 1.25
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The flows of {{ $labels.node }} add up to {{ $value | humanizePercentage }} of its counters.
            Check its sampling rate and its edge ports.

      - alert: TmsrdErrorRose
        expr: tmsrd_recent_error > 1.5 * (tmsrd_recent_error offset 1d)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The recent error has risen to {{ $value | humanizePercentage }}. Take fine samples more often.

      - alert: TmsrdOutboxWaiting
        expr: tmsrd_outbox_waiting > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} estimates wait for the plugin {{ $labels.plugin }}. Run `tmsrd status` for the cause."

      - alert: TmsrdEstimatesExpired
        expr: increase(tmsrd_outbox_expired_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Estimates were pruned before {{ $labels.plugin }} delivered them. Mend it, or raise `retention`.

      - alert: TmsrdFederationStalled
        expr: >-
          time() - (tmsrd_federation_last_round_time_seconds > 0) > 3 * tmsrd_federation_round_period_seconds
          and tmsrd_federation_peers > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No round has finished for {{ $value | humanizeDuration }}. Check that enough peers are online.
