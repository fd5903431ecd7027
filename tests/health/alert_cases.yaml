# For `promtool test rules`. Each alert is quiet at one time, and fires at another.
rule_files: [../../etc/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tmsrd"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: TmsrdDown, eval_time: 20m}
      - alertname: TmsrdDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: tmsrd}
            exp_annotations:
              summary: "tmsrd does not answer. See `journalctl -u tmsrd`."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_problems{stage="store",effect="failing"}', values: 0x10 1x30}
      - {series: 'tmsrd_problems{stage="collect",effect="degraded"}', values: 1x40}
    alert_rule_test:
      - {alertname: TmsrdFailing, eval_time: 12m}
      - alertname: TmsrdFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, stage: store, effect: failing}
            exp_annotations:
              summary: "No estimate is being made or kept, at the stage store. Run `tmsrd status`."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_problems{stage="collect",effect="degraded"}', values: 1x130}
    alert_rule_test:
      - {alertname: TmsrdDegraded, eval_time: 1h}
      - alertname: TmsrdDegraded
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: info, stage: collect, effect: degraded}
            exp_annotations:
              summary: "The stage collect has a lasting problem. Run `tmsrd status`."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_start_time_seconds', values: 1x10 2x10 3+1x10}
    alert_rule_test:
      - {alertname: TmsrdRestarting, eval_time: 20m}
      - alertname: TmsrdRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "tmsrd keeps restarting. See `journalctl -u tmsrd`."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_collector_restarts_total{collector="flow"}', values: 0x10 1x10 2+1x10}
    alert_rule_test:
      - {alertname: TmsrdCollectorRestarting, eval_time: 20m}
      - alertname: TmsrdCollectorRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, collector: flow}
            exp_annotations:
              summary: "The collector flow keeps failing. See `journalctl -u tmsrd`."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_snmp_device_up{device="r1"}', values: 0x5 1x5 0x30}
      - {series: 'tmsrd_snmp_device_up{device="r2"}', values: 1x40}
    alert_rule_test:
      - {alertname: TmsrdDeviceDown, eval_time: 20m}
      - alertname: TmsrdDeviceDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, device: r1}
            exp_annotations:
              summary: "r1 cannot be polled. Run `tmsrd status` for the cause."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_flow_exporter_up{exporter="192.0.2.1"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: TmsrdExporterSilent, eval_time: 20m}
      - alertname: TmsrdExporterSilent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, exporter: 192.0.2.1}
            exp_annotations:
              summary: "No flows come from 192.0.2.1. Check its export, and the path."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_readings_present', values: 95x40 50x40}
      - {series: 'tmsrd_readings_expected', values: 100x80}
    alert_rule_test:
      - {alertname: TmsrdReadingsMissing, eval_time: 40m}
      - alertname: TmsrdReadingsMissing
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Estimates rest on 50% of the usual readings. Run `tmsrd status`."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_flow_counter_ratio{node="ams"}', values: 0.6x70}
      - {series: 'tmsrd_flow_counter_ratio{node="par"}', values: 0.95x70}
    alert_rule_test:
      - {alertname: TmsrdFlowsDisagreeWithCounters, eval_time: 30m}
      - alertname: TmsrdFlowsDisagreeWithCounters
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, node: ams}
            exp_annotations:
              summary: "The flows of ams add up to 60% of its counters. Check its sampling rate and its edge ports."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_recent_error', values: 0.1x1500 0.2x100}
    alert_rule_test:
      - {alertname: TmsrdErrorRose, eval_time: 25h}
      - alertname: TmsrdErrorRose
        eval_time: 1580m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "The recent error has risen to 20%. Take fine samples more often."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_outbox_waiting{plugin="mqtt"}', values: 1x20 9x20}
    alert_rule_test:
      - {alertname: TmsrdOutboxWaiting, eval_time: 20m}
      - alertname: TmsrdOutboxWaiting
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, plugin: mqtt}
            exp_annotations:
              summary: "9 estimates wait for the plugin mqtt. Run `tmsrd status` for the cause."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_outbox_expired_total{plugin="mqtt"}', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: TmsrdEstimatesExpired, eval_time: 10m}
      - alertname: TmsrdEstimatesExpired
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, plugin: mqtt}
            exp_annotations:
              summary: "Estimates were pruned before mqtt delivered them. Mend it, or raise `retention`."
  - interval: 1m
    input_series:
      - {series: 'tmsrd_federation_last_round_time_seconds', values: 60x70}
      - {series: 'tmsrd_federation_round_period_seconds', values: 600x70}
      - {series: 'tmsrd_federation_peers', values: 3x70}
    alert_rule_test:
      - {alertname: TmsrdFederationStalled, eval_time: 30m}
      - alertname: TmsrdFederationStalled
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No round has finished for 1h 0m 0s. Check that enough peers are online."
